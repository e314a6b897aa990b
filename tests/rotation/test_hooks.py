"""The commands `--activate` and `--revoke`, and resuming a rotation in which one of them failed."""


def test_a_failed_hook_is_heard_only_on_request(site, tmp_path):
    site.seed()
    noisy = f'tee {tmp_path}/seen | sed "s/./&-/g"; echo bad login >&2; no-such-program'
    flags = ("--generate", "--activate", noisy, "-o", "json")

    quiet = site.rotate(*flags, expect=1)
    heard = site.rotate(*flags, "--hook-output", expect=1)

    new = (tmp_path / "seen").read_text()
    assert "status 127 (a command was not found)" in quiet.json()["error"]
    assert "--hook-output" in quiet.json()["error"]
    for said in ("-".join(new[:4]), "bad login"):
        assert said not in quiet.stdout + quiet.stderr + heard.stdout
    assert f"{'-'.join(new)}-bad login" in heard.stderr


def test_the_rerun_after_a_failed_activation_keeps_the_new_value(site, tmp_path):
    site.seed()
    site.rotate("--generate", "--activate", f"cat > {tmp_path}/seen; exit 1", expect=1)
    assert site.data()["password"] == site.old

    site.rotate("--generate", *site.hooks)

    assert site.valid() == {(tmp_path / "seen").read_text()} == {site.data()["password"]}


def test_a_rerun_must_ask_for_the_same_rotation(site):
    site.seed()
    site.rotate("--generate", "--activate", "exit 1", *site.hooks[2:], expect=1)
    assert "was begun with --activate and --revoke" in site.rotate("--generate", expect=2).stderr
    assert "another new value" in site.rotate("--stdin", *site.hooks, input="other", expect=2).stderr
    assert "for key password" in site.rotate("--generate", "--key", "username", *site.hooks, expect=2).stderr


def test_after_a_failed_revocation_the_only_way_is_on(site):
    site.seed()
    site.rotate("--generate", *site.hooks[:3], "exit 1", expect=1)
    assert "no going back" in site.rotate("--generate", *site.hooks, "--abort", expect=2).stderr
    site.rotate("--generate", *site.hooks)
    assert site.valid() == {site.data()["password"]} != {site.old}


def test_a_hook_is_done_though_what_it_started_lives_on(site, gate):
    site.seed()
    site.rotate("--generate", "--activate", f"{gate.wait} & {site.hooks[1]}", *site.hooks[2:])
    assert site.valid() == {site.data()["password"]}


def test_a_hook_is_killed_at_the_timeout(site, gate):
    site.seed()
    assert "was killed" in site.rotate("--generate", "--activate", gate.wait, "--timeout", "1", expect=1).stdout
