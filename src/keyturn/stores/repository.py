"""Keeps the files that an input names inside the repository that the input came from.

Under Argo CD a tenant writes the input, and must not be able to name the plugin's own files or another tenant's.
"""

import os
from pathlib import Path, PurePosixPath

from keyturn.config import under_argocd

# Argo CD's plugin server unpacks each request into a folder of its own in this one.
_PLUGIN_WORK_FOLDER = "_cmp_server"


def repository_root() -> Path:
    """Return the top of the repository that holds the working folder, or else the working folder itself."""
    here = Path.cwd()
    upwards = [here, *here.parents]
    if not under_argocd():
        return next((folder for folder in upwards if os.path.lexists(folder / ".git")), here)
    # The unpacked folder is looked for first, because with manifest-generate-paths Argo CD sends only a part of the
    # repository, and the source path would then lead too far up.
    if unpacked := [folder for folder in upwards if folder.parent.name == _PLUGIN_WORK_FOLDER]:
        return unpacked[-1]
    steps = PurePosixPath(os.path.normpath(os.environ.get("ARGOCD_APP_SOURCE_PATH", "")).lstrip("/")).parts
    is_in_source_path = bool(steps) and here.parts[-len(steps) :] == steps
    return upwards[len(steps)] if is_in_source_path else here


def inside(root: Path, name: str) -> Path | None:
    """Return the file that a name leads to, with links followed, or None if that file is not under `root`.

    A relative name starts at the working folder.
    """
    if "\0" in name:
        return None
    file = Path(os.path.realpath(name))
    return file if file.is_relative_to(os.path.realpath(root)) else None
