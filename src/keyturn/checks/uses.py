"""Uses of a Secret in which no container reads a key."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keyturn.consumers import unmodelled_reads
from keyturn.kube.kinds import Workload
from keyturn.kube.objects import FieldPath, Object, entries, group_of, text
from keyturn.kube.pods import pull_secrets
from keyturn.kube.refs import Ref, core_ref

VIA_PULL_SECRETS = "imagePullSecrets, read anew for each pull"


class SecretUse(NamedTuple):
    """One object's use of a Secret. `via` says how it is used, in words for the user."""

    user: Ref
    secret: Ref
    via: str
    field: FieldPath = ()


def secret_uses(workloads: Iterable[Workload], others: Iterable[tuple[Ref, Object]]) -> Iterator[SecretUse]:
    """Yield the pull secrets and storage drivers' Secrets of the workloads, and the Secrets that `others` name."""
    for workload in workloads:
        ref = workload.ref
        # Admission gives a Pod the pull secrets of its service account.
        for pod in (workload.template, *workload.pods[:1]):
            yield from (SecretUse(ref, secret, VIA_PULL_SECRETS) for secret in pull_secrets(pod, ref.namespace))
            yield from (SecretUse(ref, secret, via) for via, secret in unmodelled_reads(pod, ref.namespace) if secret)
    for ref, body in others:
        yield from ingress_uses(ref, body)
        yield from account_uses(ref, body)


def ingress_uses(ref: Ref, body: Object) -> Iterator[SecretUse]:
    """Yield the TLS Secrets of an Ingress. Any other kind of object has none."""
    if ref.kind == "Ingress" and group_of(body) in ("networking.k8s.io", "extensions", ""):
        for index, entry in enumerate(entries(body, "spec", "tls")):
            secret = core_ref("Secret", ref.namespace, text(entry, "secretName"))
            yield SecretUse(ref, secret, "TLS, read by the ingress controller", ("spec", "tls", index, "secretName"))


def account_uses(ref: Ref, body: Object) -> Iterator[SecretUse]:
    """Yield the Secrets that a ServiceAccount lists. Any other kind of object has none."""
    if ref.kind == "ServiceAccount" and not group_of(body):
        for section, via in (("imagePullSecrets", VIA_PULL_SECRETS), ("secrets", "its list of secrets")):
            for index, entry in enumerate(entries(body, section)):
                yield SecretUse(ref, core_ref("Secret", ref.namespace, text(entry, "name")), via, (section, index))
