"""The files under `files/secrets/`, which entries and lookups may read.

An inventory's author must not be able to read other files of the machine that runs Keyturn. So a path is refused if it
leads out of that folder, even through a link.
"""

import json
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.manifests import ansible_vault
from keyturn.manifests.files import MAX_BYTES, decode
from keyturn.render.inputs.inventory.tree import refuse_placeholders
from keyturn.render.inputs.inventory.variables import vars_folder

SECRETS_FOLDER = "files/secrets"
_ROOT_MARKS = ("ansible.cfg", ".git")
# The playbook may be this many folders above the inventory, as it is for inventories/prod/.
_LEVELS_TO_ROOT = 2


class SecretFiles:
    """Reads from `files/secrets/` beside the inventory or its playbook, and from nowhere else."""

    def __init__(self, folder: Path, password_file: Path | None) -> None:
        self._password_file = password_file
        vars_root = vars_folder(folder)
        top = vars_root.parent if vars_root else folder.resolve()
        self._roots = [folder.resolve()] if vars_root else []
        for root in (top, *top.parents[:_LEVELS_TO_ROOT]):
            self._roots.append(root)
            if any((root / mark).exists() for mark in _ROOT_MARKS):
                break

    def read(self, path: str, location: Location) -> tuple[bytes, str]:
        """Return a file's content, decrypted if need be, and its name for messages.

        `location` is where the path was written. Raises InputError unless the path names exactly one file.
        """
        try:
            file = self._find(path, location)
            if file.stat().st_size > MAX_BYTES:
                raise InputError(f"this file is larger than the limit of {MAX_BYTES // 2**20} MiB", location)
            content = file.read_bytes()
        except OSError as error:
            raise InputError(f"this path cannot be read: {error.strerror}", location) from None
        except (ValueError, RuntimeError):
            raise InputError("this path holds a NUL or leads into a loop of links", location) from None
        is_encrypted = content[:256].decode(json.detect_encoding(content), "replace").startswith("$ANSIBLE_VAULT;")
        if is_encrypted:
            content = ansible_vault.decrypt(decode(content, str(file)), self._password_file, Location(str(file)))
        refuse_placeholders(content, str(file))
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
