"""`keyturn exec` on this machine. test_on_kubelet.py has it as PID 1."""

import os
import pty
import select
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.volume import Volume
from tests.support.waiting import eventually

EXEC = [sys.executable, "-m", "keyturn.runtime"]
# With these timings the supervisor has acted on a change a few passes of its loop later.
QUICK_EXEC = [
    sys.executable,
    "-c",
    """
import sys
from keyturn.runtime.command import main
from keyturn.runtime.timings import RuntimeTimings
sys.exit(main(sys.argv[1:], "exec", RuntimeTimings(poll=0.005, debounce=0.005, handler_setup=600)))
""",
]
reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
READER = """
import os, signal
signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler can miss one that comes just before a read.
print("reading", os.environ["password"], flush=True)
while True:
    print("got", input(), flush=True)
"""
# It blocks every signal, as a shell does while it forks, and has no handler until its input ends.
LATE_HANDLER = """
import os, signal, sys, time
mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
os.write(1, b"up")
sys.stdin.read()
signal.pthread_sigmask(signal.SIG_SETMASK, mask)
signal.signal(signal.SIGHUP, lambda *_: os.write(1, b"reloaded"))
while True:
    time.sleep(0.1)
"""
# The sleep starts first: a child that is forked after a trap has it for a moment, and would swallow SIGTERM.
IDLE = "sleep 1000 & {}; while :; do wait; done"


class Output:
    def __init__(self, descriptor):
        self.descriptor, self.text, self._read = descriptor, "", 0

    def expect(self, wanted):
        """Returns what came between the last match and this one."""
        __tracebackhide__ = True
        while (at := self.text.find(wanted, self._read)) < 0:
            more = select.select([self.descriptor], [], [], 60)[0] and os.read(self.descriptor, 4096)
            assert more, f"no {wanted!r} in {self.text!r}"
            self.text += more.decode()
        between, self._read = self.text[self._read : at], at + len(wanted)
        return between

    def unread(self):
        """Returns what has come since the last match, without waiting for more."""
        if select.select([self.descriptor], [], [], 0)[0]:
            self.text += os.read(self.descriptor, 4096).decode()
        return self.text[self._read :]


@pytest.fixture
def start(volume):
    started = []

    def start(script, *flags, under=(), command=EXEC):
        process = subprocess.Popen(
            [*under, *command, "--mount", volume, *flags, "--", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            bufsize=0,
        )
        started.append((process, output := Output(process.stdout.fileno())))
        return process, output

    yield start
    for process, output in started:
        with process:
            process.terminate()
        assert "hunter" not in "".join(line for line in output.text.splitlines() if "keyturn" in line)


def let_it_act(supervisor):
    """Wait until the loop of QUICK_EXEC has slept and woken often enough to have acted on what came before."""

    def sleeps():
        status = Path(f"/proc/{supervisor.pid}/status").read_text()
        return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

    enough = sleeps() + 20
    eventually(lambda: sleeps() >= enough, interval=0.01)


def is_gone(pid):
    with suppress(ProcessLookupError):
        os.kill(int(pid), 0)
        return False
    return True


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -9 $$"], 137), (["nope"], 127), (["/"], 126)],
)
def test_exit_status(volume, command, status):
    assert subprocess.run([*EXEC, "--mount", volume, "--", *command]).returncode == status


def test_the_command_passes_arguments_and_input_untouched(keyturn, volume):
    script = 'cat; echo " $password" "$@"; exit 3'
    done = keyturn("exec", "--mount", volume, "--env", "--", "sh", "-c", script, "-", "--help", "--", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (3, "in hunter-1 --help --\n", "")


@reads_proc
def test_the_program_starts_as_it_would_without_exec(volume):
    def seen(*front):
        probes = ("env", "ls /proc/self/fd", "grep -E 'Sig(Blk|Ign)' /proc/self/status")
        script = "trap '' HUP; exec 7</dev/null; " + "; ".join(f"{shlex.join(front)} {probe}" for probe in probes)
        return sorted(subprocess.check_output(["sh", "-c", script], env={"PATH": os.defpath}).splitlines())

    assert seen(*EXEC, "--mount", str(volume), "--") == seen()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env --signal HUP -- true", "--env needs a restart"),
        ("--signal HOP -- true", "HOP is not a signal"),
        ("--grace nan -- true", "not a number of seconds"),
        ("--key pasword -- true", "--key pasword is in none"),
        ("--mount /absent -- true", "cannot read /absent"),
        ("--", "name a program"),
    ],
)
def test_unusable_flags(volume, flags, message):
    done = subprocess.run([*EXEC, "--mount", volume, *flags.split()], capture_output=True, text=True)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_restart_brings_new_variables_and_ends_the_whole_group(start, volume, tmp_path):
    second = Volume(tmp_path / "second", {"user": "wins", "old": "x"})
    _, output = start('sleep 1000 & echo "up $user $password ${old-unset} $!."; wait', "--env", "--mount", second)
    output.expect("up wins hunter-1 x ")
    grandchild = output.expect(".")
    volume.write({"password": "hunter 2\n"})
    second.write({"user": "again"})
    output.expect("up again hunter 2\n unset ")
    assert is_gone(grandchild)


def test_signals_are_forwarded(start):
    process, output = start(IDLE.format("trap 'echo usr1' USR1; trap 'exit 5' TERM; echo up"))
    output.expect("up\n")
    process.send_signal(signal.SIGUSR1)
    assert output.expect("usr1\n") == ""
    process.terminate()
    assert process.wait() == 5


@reads_proc
def test_other_keys_and_equal_contents_disturb_nothing(start, volume):
    script = IDLE.format("trap 'echo hup' HUP; echo up")
    process, output = start(script, "--signal", "sighup", "--key", "password", command=QUICK_EXEC)
    output.expect("up\n")
    volume.write({"user": "other", "password": "hunter-1"})
    let_it_act(process)
    assert output.unread() == ""
    volume.write({"password": "hunter-2"})
    assert output.expect("hup\n") == f"keyturn exec: {volume}/password changed; sending SIGHUP\n"


@reads_proc
@pytest.mark.parametrize(
    "script",
    [
        IDLE.format("echo up; read _; trap 'echo reloaded' HUP"),
        shlex.join(["exec", sys.executable, "-c", LATE_HANDLER]),
    ],
    ids=["shell", "forking"],
)
def test_the_reload_signal_waits_for_its_handler(start, volume, script):
    process, output = start(script, "--signal", "HUP", command=QUICK_EXEC)
    output.expect("up")
    volume.write({"password": "hunter-2"})
    let_it_act(process)
    assert "sending" not in output.unread()
    process.stdin.close()
    output.expect("reloaded")


def test_the_reload_signal_is_heard_under_nohup(start, volume):
    _, output = start(IDLE.format("trap 'echo reloaded' HUP; echo up"), "--signal", "HUP", under=["nohup"])
    output.expect("up")
    volume.write({"password": "hunter-2"})
    output.expect("reloaded")


@pytest.mark.parametrize(
    "script", ["trap '' TERM; echo up $$.; sleep 1000", "(trap '' TERM; echo up $$.; sleep 1000); :"]
)
def test_what_ignores_sigterm_is_killed_after_the_grace(start, volume, script):
    process, output = start(f'[ "$password" = hunter-2 ] && exit 9; {script}', "--env", "--grace", "0.3")
    output.expect("up ")
    group = output.expect(".")
    volume.write({"password": "hunter-2"})
    output.expect("sending SIGKILL")
    assert process.wait() == 9
    assert is_gone(f"-{group}")


SLOW_TO_STOP = IDLE.format("trap 'echo stopping; read _; exit 4' TERM; echo up $password.")


@reads_proc
@pytest.mark.parametrize(("meanwhile", "expected"), [("hunter-3", "hunter-3"), ("hunter\0", "hunter-2")])
def test_a_change_during_a_restart_costs_no_second_one(start, volume, meanwhile, expected):
    process, output = start(SLOW_TO_STOP, "--env", command=QUICK_EXEC)
    output.expect("up hunter-1")
    volume.write({"password": "hunter-2"})
    output.expect("stopping")
    volume.write({"password": meanwhile})
    process.stdin.close()
    output.expect("up ")
    assert output.expect(".\n") == expected
    let_it_act(process)
    assert output.unread() == ""


@reads_proc
@pytest.mark.parametrize("term_first", [True, False])
def test_sigterm_and_a_change_together_end_it(start, volume, term_first):
    process, output = start(SLOW_TO_STOP, command=QUICK_EXEC)
    first, second = [process.terminate, lambda: volume.write({"password": "hunter-2"})][:: 1 if term_first else -1]
    output.expect("up")
    first()
    output.expect("stopping\n")
    second()
    let_it_act(process)
    assert output.unread() == ""
    process.stdin.close()
    assert process.wait() == 4
    assert process.stdout.read() == b""


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
def test_unusable_values_leave_the_program_running(start, volume):
    longest = 32 * os.sysconf("SC_PAGESIZE") - len("password=") - 1
    _, output = start(IDLE.format("echo up ${#password}"), "--env")
    output.expect("up 8")
    for files, cause in [
        ({"password": "hunter\0"}, "password cannot be a variable: it holds a NUL byte"),
        ({"password": "h" * (longest + 1)}, "KiB"),
        ({"a=b": ""}, "its name holds"),
        ({f"key{n}": "h" * 100_000 for n in range(70)}, "together are over"),
    ]:
        volume.write(files)
        assert "restarting" not in output.expect(cause)
    volume.write({"password": "h" * longest})
    output.expect(f"up {longest}")
    assert output.text.count("up ") == 2


def test_an_unusable_value_at_the_start_runs_nothing(start, volume):
    volume.write({"password": "hunter\0"})
    process, output = start("echo up", "--env")
    output.expect("NUL byte\n")
    assert (process.wait(), process.stdout.read()) == (2, b"")


@pytest.mark.parametrize("pipe", ["", "| cat"])
def test_under_a_shell_the_program_reads_the_terminal_and_obeys_its_keys(volume, pipe):
    keyboard, terminal = pty.openpty()
    shell = subprocess.Popen(
        ["bash", "--norc", "--noediting", "-o", "pipefail", "-i"],
        env={"PS1": "ready> ", "CODE": READER, "PATH": os.defpath, "HISTFILE": ""},
        preexec_fn=lambda: os.login_tty(terminal),
    )
    screen = Output(keyboard)

    def press(keys, answer):
        __tracebackhide__ = True
        os.write(keyboard, keys.encode())
        screen.expect(answer)

    try:
        screen.expect("ready> ")
        press(f'{shlex.join(EXEC)} --mount {volume} --env -- {sys.executable} -c "$CODE" {pipe}\n', "reading hunter-1")
        press("one\n", "got one")
        volume.write({"password": "hunter-2"})
        screen.expect("reading hunter-2")
        press("two\n", "got two")
        press("\x1a", "ready> ")
        press("fg\n", "$CODE")
        eventually(lambda: os.tcgetpgrp(keyboard) != shell.pid)
        press("three\n", "got three")
        press("\x03", "ready> ")
        press("echo status $?\n", "status 130")
    finally:
        os.close(keyboard)
        os.close(terminal)
        shell.kill()
        shell.wait()
