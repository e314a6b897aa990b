"""Container image references, with the defaults that Docker gives to their missing parts."""

import re

from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.registry import function

_IMAGE = re.compile(r"[-\w.:\[\]]+/[a-z0-9][-a-z0-9._/]*+(?::\w[-\w.]{0,127}|@[-\w+.]++:[0-9a-fA-F]{32,})", re.ASCII)


@function("image_normalize(image)")
def _image_normalize(image: str) -> str:
    reference = image_parts(image)["reference"]
    if image.endswith((":", "@")) or not _IMAGE.fullmatch(reference):
        raise ArgumentError("the text is not an image reference")
    return reference


def image_parts(text: str) -> dict[str, str]:
    """Split a reference into the fields of the variable `images`, leaving out the empty ones.

    The first step is a registry only if it could not be part of a path on Docker Hub.
    """
    rest, _, digest = text.partition("@")
    registry, slash, path = rest.partition("/")
    if not (slash and ("." in registry or ":" in registry or registry == "localhost" or registry != registry.lower())):
        registry, path = "docker.io", rest
    path, _, tag = path.partition(":")
    tag = tag or ("" if digest else "latest")
    parts = {
        "registry": registry,
        "path": path,
        "name": path.rpartition("/")[2],
        "tag": tag,
        "digest": digest,
        "reference": f"{registry}/{path}@{digest}" if digest else f"{registry}/{path}:{tag}",
        "referenceWithTag": f"{registry}/{path}:{tag}",
    }
    return {name: part for name, part in parts.items() if part}
