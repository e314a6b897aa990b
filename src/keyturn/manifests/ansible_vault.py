"""Decrypts what `ansible-vault` encrypted, in its formats 1.1 and 1.2: AES-256-CTR, signed with an HMAC."""

import functools
import hashlib
import hmac
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.manifests import files
from keyturn.values import Value

_ENCRYPTED_START = re.compile(r"\ufeff?\s*\$ANSIBLE_VAULT;")
_HEADER = re.compile(r"\$ANSIBLE_VAULT;1\.[12];AES256(?:;.*)?")
_PBKDF2_ROUNDS = 10_000


def is_encrypted(text: str) -> bool:
    """Whether the text starts with Ansible Vault's header."""
    return _ENCRYPTED_START.match(text) is not None


def decrypt(text: str, password_file: Path | None, location: Location) -> bytes:
    """Return the plain bytes of an encrypted file or `!vault` value. Errors are reported at `location`."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    header, _, body = text.lstrip("\ufeff").strip().partition("\n")
    if not _HEADER.fullmatch(header.strip()):
        raise InputError(
            "not in Ansible Vault format 1.1 or 1.2: the first line must be $ANSIBLE_VAULT;1.1;AES256", location
        )
    if password_file is None:
        raise InputError("encrypted with Ansible Vault; pass --vault-password-file", location)
    damaged = InputError("the Ansible Vault text is damaged or cut short", location)
    try:
        salt, signature, encrypted = map(bytes.fromhex, bytes.fromhex(body).decode("ascii").split("\n"))
    except ValueError:
        raise damaged from None

    for password in read_passwords(password_file):
        keys = hashlib.pbkdf2_hmac("sha256", password.reveal(), salt, _PBKDF2_ROUNDS, 80)
        cipher_key, signing_key, counter = keys[:32], keys[32:64], keys[64:]
        if hmac.compare_digest(hmac.digest(signing_key, encrypted, "sha256"), signature):
            break
    else:
        raise InputError(f"the password from {password_file} does not open this, or the text is damaged", location)
    padded = Cipher(algorithms.AES(cipher_key), modes.CTR(counter)).decryptor().update(encrypted)
    unpadder = PKCS7(128).unpadder()
    try:
        return unpadder.update(padded) + unpadder.finalize()
    except ValueError:
        raise damaged from None


def read_passwords(path: Path) -> list[Value]:
    """Return the passwords to try for a password file. As in Ansible, an executable file is run to print one.

    There can be two, because a file with a byte order mark can be read in two ways.
    """
    try:
        path = path.expanduser().absolute()
        return _read_passwords_once(path, path.stat().st_mtime_ns if path.is_file() else 0)
    except OSError as error:
        hint = "; it is executable, so it is run as a script" if path.is_file() and os.access(path, os.X_OK) else ""
        raise InputError(f"cannot get the vault password: {error.strerror}{hint}", Location(str(path))) from None


# The result is cached because a script may prompt the user, and a pipe can be read only once. The modification time
# is part of the cache's key, so that a long-lived process sees a changed file.
@functools.lru_cache(maxsize=8)
def _read_passwords_once(path: Path, _modified: int) -> list[Value]:
    if path.is_file() and os.access(path, os.X_OK):
        # Ansible tells a script named *-client which vault is meant.
        arguments = ["--vault-id", "default"] if path.stem.endswith("-client") else []
        script = subprocess.run([path, *arguments], stdout=subprocess.PIPE, check=False)
        if script.returncode:
            raise InputError(f"the vault password script exited with status {script.returncode}", Location(str(path)))
        passwords = [script.stdout.strip(b"\r\n")]
    else:
        # Ansible takes a byte order mark for part of the password, so it may have encrypted with either.
        content = files.read_bytes(path)
        passwords = [content.strip()]
        with suppress(InputError):
            passwords.append(files.decode(content, "").encode().strip())
    if not passwords[0]:
        raise InputError("the vault password is empty", Location(str(path)))
    return list(map(Value, dict.fromkeys(passwords)))
