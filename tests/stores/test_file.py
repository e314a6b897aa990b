import hashlib
import hmac
import textwrap

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from keyturn.errors import InputError
from keyturn.stores.file import FileStore
from keyturn.stores.store import Address


@pytest.fixture
def read(tmp_path):
    def read(text, key="pw"):
        (tmp_path / "secrets.yaml").write_text(text)
        (tmp_path / "password").write_text("open\n")
        names = {"KEYTURN_SECRETS": "secrets.yaml", "ANSIBLE_VAULT_PASSWORD_FILE": "password"}
        field = FileStore({setting: str(tmp_path / name) for setting, name in names.items()}).read(Address("db"))[key]
        return field.value.reveal(), field.type

    return read


def encrypt(data):
    salt, padding = b"s" * 32, 16 - len(data) % 16
    keys = hashlib.pbkdf2_hmac("sha256", b"open", salt, 10_000, 80)
    body = Cipher(algorithms.AES(keys[:32]), modes.CTR(keys[64:])).encryptor().update(data + bytes([padding]) * padding)
    parts = [salt, hmac.digest(keys[32:64], body, "sha256"), body]
    return "$ANSIBLE_VAULT;1.1;AES256\n" + "\n".join(part.hex() for part in parts).encode().hex() + "\n"


@pytest.mark.parametrize("typed", ["0123", "yes", "1e3", "1.10", "0x1F", "1_000", "12:30", ".inf", "True", "+1"])
def test_unquoted_values_are_as_typed(read, typed):
    assert read(f"db:\n  pw: {typed}\n") == (typed.encode(), "string")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("5432", (b"5432", "number")),
        ("'5432'", (b"5432", "string")),
        ("true", (b"true", "boolean")),
        ("", (b"null", "null")),
        ("{a: [1, 01]}", (b'{"a":[1,"01"]}', "object")),
        ("!!binary /w==", (b"\xff", "string")),
    ],
)
def test_types(read, typed, expected):
    assert read(f"db:\n  pw: {typed}\n") == expected


def test_keys_are_as_typed_and_win_over_a_merge(read):
    assert read("---\n---\nbase: &b {on: old}\ndb: {on: new, <<: *b}\n---\n", "on")[0] == b"new"


def test_an_alias(read):
    assert read("other: {pw: &shared 0123}\ndb: {pw: *shared}\n")[0] == b"0123"


def test_json(read):
    assert read('{"db": {"pw": "\\ud83d\\ude00", "n": 1.10}}')[0] == "\U0001f600".encode()
    assert read('{"db": {"n": 1.10}}', "n")[0] == b"1.10"


def test_encrypted(read):
    assert read(encrypt(b"db: {pw: 0123}"))[0] == b"0123"
    assert read("db:\n  pw: !vault |\n" + textwrap.indent(encrypt(b"\xff\n"), "    "))[0] == b"\xff\n"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("db:\n  pw: hunter2\n  pw: b\n", ":3: this key repeats the one on line 2"),
        ("db: {pw: a}\n---\ndb: {pw: hunter2}\n", ":3: this path repeats"),
        ("db:\n  pw: !hunter2 x\n", ":2: .*quote it"),
        ("db:\n  pw: *hunter2\n", ":2: .*quote"),
        ("db:\n  pw: &ab:hunter2\n", ":2: .*anchor; quote it"),
        ("db: hunter2\n", ":1: expected a mapping of KEY"),
        ("db=hunter2\n", ":1: expected a mapping of PATH"),
    ],
)
def test_errors(read, text, error):
    with pytest.raises(InputError, match=error) as caught:
        read(text)
    assert "hunter2" not in caught.value.message
