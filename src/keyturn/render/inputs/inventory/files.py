"""The files that an inventory draws on: other variable files, and those under `files/secrets/`."""

import json
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.manifests import ansible_vault
from keyturn.manifests.files import MAX_BYTES, decode, read_text
from keyturn.render.inputs.inventory.tree import Mapping, check_file, load

VARS_FOLDERS = ("group_vars", "host_vars")
SECRETS_FOLDER = "files/secrets"
_ROOT_MARKS = ("ansible.cfg", ".git")
# As far as from inventories/prod/ to the playbook.
_LEVELS_TO_ROOT = 2


def parse_variables(text: str, name: str, password_file: Path | None) -> Mapping:
    if ansible_vault.is_encrypted(text):
        text = decode(ansible_vault.decrypt(text, password_file, Location(name)), name)
    return load(text, name)


def read_variables(path: Path, password_file: Path | None) -> Mapping:
    return parse_variables(read_text(path), str(path), password_file)


def vars_folder(folder: Path) -> Path | None:
    """The `group_vars` or `host_vars` that `folder` is, or is in."""
    folder = folder.resolve()
    return next((path for path in (folder, *folder.parents[:2]) if path.name in VARS_FOLDERS), None)


class SecretFiles:
    """Reads from `files/secrets/` beside the inventory or its playbook, and from nowhere else."""

    def __init__(self, folder: Path, password_file: Path | None) -> None:
        self._password_file = password_file
        inside = vars_folder(folder)
        top = inside.parent if inside else folder.resolve()
        self._roots = [folder.resolve()] if inside else []
        for root in (top, *top.parents[:_LEVELS_TO_ROOT]):
            self._roots.append(root)
            if any((root / mark).exists() for mark in _ROOT_MARKS):
                break

    def read(self, path: str, location: Location) -> tuple[bytes, str]:
        """The content, decrypted if need be, and the file's name for messages."""
        try:
            file = self._find(path, location)
            if file.stat().st_size > MAX_BYTES:
                raise InputError(f"this file is larger than the limit of {MAX_BYTES // 2**20} MiB", location)
            content = file.read_bytes()
        except OSError as error:
            raise InputError(f"this path cannot be read: {error.strerror}", location) from None
        except (ValueError, RuntimeError):
            raise InputError("this path holds a NUL or leads into a loop of links", location) from None
        if content[:256].decode(json.detect_encoding(content), "replace").startswith("$ANSIBLE_VAULT;"):
            content = ansible_vault.decrypt(decode(content, str(file)), self._password_file, Location(str(file)))
        check_file(content, str(file))
        return content, str(file)

    def _find(self, path: str, location: Location) -> Path:
        bases = [root / SECRETS_FOLDER for root in self._roots if (root / SECRETS_FOLDER).is_dir()]
        if not bases:
            raise InputError(f"there is no {SECRETS_FOLDER}/ in {' or '.join(map(str, self._roots))}", location)
        found = []
        for base in bases:
            # `base` is not resolved, so it cannot itself be a link to elsewhere.
            file = (base / path).resolve()
            if Path(path).is_absolute() or not file.is_relative_to(base):
                raise InputError(f"this path leads out of {base}, directly or through a link", location)
            if file.is_file():
                found.append(file)
        if not found:
            raise InputError(f"this path names no file in {' or '.join(map(str, bases))}", location)
        if len(found) > 1:
            raise InputError(f"this path could be {found[0]} or {found[1]}; remove one", location)
        return found[0]
