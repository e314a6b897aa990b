"""Resolving placeholders in this process, from a store that is a dict."""

import base64
import json

from keyturn.manifests.reader import read_documents
from keyturn.manifests.writer import write_documents
from keyturn.render.resolve import Resolver
from keyturn.stores.store import Field, NotFoundError, Secret
from keyturn.values import Value

P = "<path:kv/data/a#pw>"
PATH = {"avp.kubernetes.io/path": "kv/data/a"}
REMOVE = PATH | {"avp.kubernetes.io/remove-missing": "true"}
IGNORE = {"avp.kubernetes.io/ignore": "true"}
HARD = "p@ss w+rd\"'\\<é>\n"
_TYPES = {int: "number", float: "number", bool: "boolean", dict: "object", list: "list", type(None): "null"}


def b64(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


def manifest(kind="ConfigMap", annotations=None, api="v1", **fields):
    metadata = {"name": "app"} | ({"annotations": annotations} if annotations else {})
    return json.dumps({"apiVersion": api, "kind": kind, "metadata": metadata} | fields) + "\n"


def piped(modifiers, key="pw"):
    return f"<path:kv/data/a#{key} | {modifiers}>"


def application(source, annotations=None):
    return manifest("Application", annotations, "argoproj.io/v1alpha1", spec={"source": source})


class Run:
    """`keys` are served at kv/data/a. A path in `paths` may map to an error to raise."""

    def __init__(self, *, avp=False, paths=None, version=None, **keys):
        self.paths, self.version = {"kv/data/a": keys} | (paths or {}), version
        self.warnings, self.reads = [], []
        self.resolver = Resolver(lambda: self, avp=avp, warn=self.warnings.append)

    def read(self, address):
        self.reads.append(address)
        keys = self.paths.get(address.path, NotFoundError(f"no path {address}"))
        if isinstance(keys, Exception):
            raise keys
        return Secret({key: _field(value) for key, value in keys.items()}, address.version or self.version)

    def text(self, text):
        return write_documents(self.resolver.documents(read_documents(text, "in.yaml")))

    def body(self, text):
        return read_documents(self.text(text), "out.yaml")[0].body

    def field(self, text, name="a"):
        """What `text` becomes as a key of a ConfigMap."""
        return self.body(manifest(data={name: text}))["data"][name]


def _field(value):
    if isinstance(value, str | bytes):
        return Field(Value(value if isinstance(value, bytes) else value.encode()))
    return Field(Value(json.dumps(value).encode()), _TYPES[type(value)])
