"""Short ways to write policies and the objects that they meet."""

import base64
import textwrap

import yaml

from keyturn.manifests.reader import read_documents
from keyturn.policy.engine.admission import review
from keyturn.policy.load import load_policies
from keyturn.policy.request import PolicyRequest
from keyturn.policy.simulate.simulation import apply_policies


def policy_text(*rules, kind="Secret", namespace=None, **spec):
    """Each rule is YAML. It is named by its position and matches `kind`, unless it says otherwise."""
    match = {"resources": {"kinds": [kind]}}
    written = [{"name": f"r{at}", "match": match} | yaml.safe_load(textwrap.dedent(r)) for at, r in enumerate(rules)]
    head = {"apiVersion": "kyverno.io/v1", "kind": "Policy" if namespace else "ClusterPolicy"}
    metadata = {"name": "p"} | ({"namespace": namespace} if namespace else {})
    body = head | {"metadata": metadata, "spec": {"validationFailureAction": "Enforce", **spec, "rules": written}}
    return yaml.safe_dump(body, sort_keys=False, width=1000)


def policies(*rules, **options):
    return load_policies(read_documents(policy_text(*rules, **options), "policy.yaml"))


def encoded(value):
    return base64.b64encode(value.encode() if isinstance(value, str) else value).decode()


def secret(name="db", namespace="app", metadata=None, **data):
    metadata = {"name": name, "namespace": namespace, **(metadata or {})}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "data": {k: encoded(v) for k, v in data.items()},
    }


def values(body):
    return {key: base64.b64decode(text).decode(errors="surrogateescape") for key, text in body["data"].items()}


def admit(loaded, body, old=None, cluster=None, **fields):
    return review(loaded, PolicyRequest("UPDATE" if old else "CREATE", body, old, **fields), cluster)


def offline(loaded, *bodies, **options):
    return apply_policies(loaded, read_documents(yaml.safe_dump_all(bodies), "in.yaml"), **options)
