"""The bound on files that an input may name."""

import os
from pathlib import Path, PurePosixPath

from keyturn.config import under_argocd

# Argo CD's plugin server unpacks each request into a folder of its own in this one.
_PLUGIN_WORK_FOLDER = "_cmp_server"


def repository_root() -> Path:
    """The top of the repository that the working folder is in, or else the working folder."""
    here = Path.cwd()
    upwards = [here, *here.parents]
    if not under_argocd():
        return next((folder for folder in upwards if os.path.lexists(folder / ".git")), here)
    # Looked for first, because with manifest-generate-paths Argo CD sends only a part of the repository.
    if unpacked := [folder for folder in upwards if folder.parent.name == _PLUGIN_WORK_FOLDER]:
        return unpacked[-1]
    steps = PurePosixPath(os.path.normpath(os.environ.get("ARGOCD_APP_SOURCE_PATH", "")).lstrip("/")).parts
    return upwards[len(steps)] if steps and here.parts[-len(steps) :] == steps else here


def inside(root: Path, name: str) -> Path | None:
    """The file that a name stands for from the working folder, with links followed, if that is under `root`."""
    if "\0" in name:
        return None
    file = Path(os.path.realpath(name))
    return file if file.is_relative_to(os.path.realpath(root)) else None
