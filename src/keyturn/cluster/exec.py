"""Reading a file inside a running container, by running `cat` there."""

from enum import Enum

from keyturn.cluster.client import Client
from keyturn.kube.resources import POD, Permission
from keyturn.values import Value


class ReadFailure(Enum):
    """Why a file was not read. Each member's value is the wording for the user."""

    ABSENT = "there is no such file"
    NO_CAT = "the image has no cat"
    FAILED = "it could not be read"


def exec_permission(namespace: str, pod: str = "") -> Permission:
    """Return the permission that `read_file` needs. From Kubernetes 1.35 it needs the verb `create` as well."""
    return POD.permission("get", namespace, pod, "exec")


async def read_file(client: Client, namespace: str, pod: str, container: str, path: str) -> Value | ReadFailure:
    """Return the content of a file in a container, or why there is none. Raises Denied without the right to exec."""
    output = await client.execute(POD.ref(namespace, pod), container, ["cat", path])
    if output is None:
        return ReadFailure.FAILED
    if output.succeeded:
        return Value(output.stdout)
    # Container runtimes differ in where they report a program that is missing.
    if any(b"executable file" in text for text in (output.stdout, output.stderr, output.status)):
        return ReadFailure.NO_CAT
    return ReadFailure.ABSENT if b"No such file" in output.stderr else ReadFailure.FAILED
