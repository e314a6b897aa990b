"""A folder for an inventory, which both Keyturn and the real Ansible can be run on."""

import base64
import os
import subprocess
import sys
from pathlib import Path

import pytest

from keyturn.render.inputs.inventory import InventorySettings, read_inventory


class Project:
    """A playbook's folder."""

    def __init__(self, root):
        self.root = root

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def documents(self, name="secrets.yml", **settings):
        path = self.root / name
        return read_inventory(path.read_bytes().decode(), name, path.parent, InventorySettings(**settings))

    def secrets(self, name="secrets.yml", **settings):
        """The content of each Secret that is present, by name."""
        bodies = [document.body for document in self.documents(name, **settings)]
        return {body["metadata"]["name"]: base64.b64decode(body["data"]["prod"]) for body in bodies if "data" in body}

    def ansible(self, program, *arguments, **environment):
        """Run one of Ansible's programs here, apart from the user's own configuration."""
        environment |= {"PATH": os.environ["PATH"], "HOME": str(self.root), "LC_ALL": "C.UTF-8"}
        command = [Path(sys.executable).with_name(program), *arguments]
        # Ansible insists on blocking streams, which pipes are.
        done = subprocess.run(command, cwd=self.root, env=environment, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


@pytest.fixture(scope="session")
def encrypt():
    """Encrypts with Ansible's own code. Give `indent` for a `!vault` value."""
    from ansible.parsing.vault import VaultLib, VaultSecret

    def encrypt(content, *, password=b"open sesame", vault_id=None, indent=None):
        text = VaultLib().encrypt(content, VaultSecret(password), vault_id=vault_id).decode()
        return text if indent is None else "!vault |\n" + "".join(" " * indent + line for line in text.splitlines(True))

    return encrypt
