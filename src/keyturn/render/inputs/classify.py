"""What the INPUT arguments of a command stand for."""

import re
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from keyturn.errors import InputError, Location
from keyturn.manifests import files
from keyturn.manifests.ansible_vault import decrypt, is_encrypted
from keyturn.manifests.document import Document
from keyturn.manifests.reader import read_documents
from keyturn.manifests.stream import Skip
from keyturn.render.inputs.helm.options import HelmOptions
from keyturn.render.inputs.inventory import InventorySettings, is_inventory, read_inventory

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_VARS_FOLDERS = {"group_vars", "host_vars"}
_NAME = re.compile(r"\w[-\w]*")
_IN_REPOSITORY = re.compile(r"\w[-\w.]*/\w[-\w]*")


class Input(NamedTuple):
    kind: Literal["files", "chart", "kustomization"]
    name: str


def classify(inputs: Sequence[str], helm: HelmOptions | None) -> list[Input]:
    """`helm` tells whether a name that is no path could be a chart in a repository."""
    if not inputs:
        raise InputError("no input: name a file, a folder, a chart, or - for standard input")
    if inputs.count("-") > 1:
        raise InputError("standard input (-) can be read only once")
    if "" in inputs:
        # Path("") is the current folder, and an unset shell variable should not stand for all of that.
        raise InputError("an input's name is empty")
    try:
        return [_classify(argument, helm or HelmOptions()) for argument in inputs]
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", Location(str(Path(error.filename).parent))) from None


def _classify(argument: str, helm: HelmOptions) -> Input:
    path = Path(argument)
    if argument == "-":
        return Input("files", argument)
    if helm.repo and _NAME.fullmatch(argument):
        return Input("chart", argument)
    if files.is_folder(path):
        # As in Argo CD, a folder that is both is a chart. Naming its kustomization.yaml gets the other.
        if (path / "Chart.yaml").is_file():
            return Input("chart", argument)
        is_kustomization = any((path / name).is_file() for name in KUSTOMIZATIONS)
        return Input("kustomization" if is_kustomization else "files", argument)
    if path.exists():
        if path.name in ("Chart.yaml", *KUSTOMIZATIONS):
            return Input("chart" if path.name == "Chart.yaml" else "kustomization", str(path.parent))
        return Input("chart" if argument.lower().endswith((".tgz", ".tar.gz")) else "files", argument)
    is_remote = argument.startswith("oci://") or re.fullmatch(r"https?://.*\.tgz(?:\?.*)?", argument)
    is_named = _IN_REPOSITORY.fullmatch(argument) and not path.parent.exists() and shutil.which(helm.program)
    return Input("chart" if is_remote or is_named else "files", argument)


def read_files(
    argument: str, settings: InventorySettings, secrets_file: Path | None, skip: Skip = None
) -> list[Document]:
    """The secrets file may lie in an input folder, and is not an input. Nor is what an inventory there draws on."""
    if argument == "-":
        return _read(_opened(files.read_stdin(), files.STDIN, settings), files.STDIN, Path(), settings, skip)
    paths = _paths(Path(argument), secrets_file)
    # These may be in any encoding, or encrypted for others.
    drawn_on = {path for path in paths if _is_drawn_on(path, Path(argument), settings)}
    texts = {path: _opened(files.read_text(path), str(path), settings) for path in paths if path not in drawn_on}
    variables = {path for path in texts if not _VARS_FOLDERS.isdisjoint(path.absolute().parts[-4:-1])}
    if (drawn_on or variables) and any(map(is_inventory, texts.values())):
        paths = [path for path, text in texts.items() if path not in variables or is_inventory(text)]
    else:
        texts |= {path: _opened(files.read_text(path), str(path), settings) for path in drawn_on}
    return [document for path in paths for document in _read(texts[path], str(path), path.parent, settings, skip)]


def is_commented_out(argument: str) -> bool:
    """For an input with no objects: whether somebody wrote it so. A program that failed leaves no text at all."""
    path = Path(argument)
    is_stored = argument != "-" and (path.is_dir() or path.is_file())
    return is_stored and any(files.read_text(file).strip() for file in _paths(path, None))


def _paths(path: Path, secrets_file: Path | None) -> list[Path]:
    if not files.is_folder(path):
        return [path]
    found = list(files.find_files(path, skip=secrets_file))
    for file in found:
        if file.name == "Chart.yaml":
            raise InputError("a chart inside a folder is not rendered; name it as an INPUT", Location(str(file.parent)))
    return found


def _is_drawn_on(path: Path, top: Path, settings: InventorySettings) -> bool:
    named = (Path(given[1:]).resolve() for given in settings.extra_vars if given.startswith("@"))
    return path != top and (
        ("files", "secrets") in pairwise(path.relative_to(top).parts) or any(path.resolve() == it for it in named)
    )


def _opened(text: str, name: str, settings: InventorySettings) -> str:
    return (
        files.decode(decrypt(text, settings.vault_password_file, Location(name)), name) if is_encrypted(text) else text
    )


def _read(text: str, name: str, folder: Path, settings: InventorySettings, skip: Skip) -> list[Document]:
    return read_inventory(text, name, folder, settings) if is_inventory(text) else read_documents(text, name, skip)
