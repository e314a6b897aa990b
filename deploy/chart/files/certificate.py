"""Gives the webhook a certificate unless it has a good one, and makes the API server trust it.

Arguments: the namespace, the Secret, the Service, the name of both registrations, and a serial number.
"""

import asyncio
import base64
import sys
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from keyturn.cluster.client import Client
from keyturn.cluster.connection import connect
from keyturn.cluster.errors import Denied, NotFound
from keyturn.errors import KeyturnError
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.resources import SECRET, Resource

ISSUED_FOR = "keyturn.dev/issued-for"
YEAR = timedelta(days=365)
REGISTRATIONS = [
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
]


def issue(host: str) -> tuple[bytes, bytes]:
    """It signs itself, so there is no authority's key to keep."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "keyturn-webhook")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + 10 * YEAR)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(Encoding.PEM), key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def is_lasting(certificate: bytes) -> bool:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc > datetime.now(UTC) + YEAR


async def ensure(client: Client, namespace: str, name: str, service: str, registration: str, serial: str) -> None:
    ref = SECRET.ref(namespace, name)
    secret = await client.get(ref)
    if secret is None:
        raise NotFound(f"namespace {namespace} has no Secret {name}", HTTPStatus.NOT_FOUND)
    data = {key: base64.b64decode(text) for key, text in (secret.get("data") or {}).items()}
    host, metadata = f"{service}.{namespace}.svc", secret["metadata"]
    purpose = f"{host} {serial}"
    is_ours = (metadata.get("annotations") or {}).get(ISSUED_FOR) == purpose
    is_good = is_ours and {"tls.crt", "tls.key", "ca.crt"} <= data.keys() and is_lasting(data["tls.crt"])
    if not is_good:
        certificate, key = issue(host)
        # Running Pods serve the last certificate until the kubelet brings them this one.
        data = {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate + data.get("tls.crt", b"")}
    encoded = {key: base64.b64encode(content).decode() for key, content in data.items()}
    # Trusted first, and served after.
    for resource in REGISTRATIONS:
        patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": encoded["ca.crt"]}]
        await client.json_patch(resource.ref("", registration), patch, FieldManager.CERTIFICATE, resource)
    if not is_good:
        pinned = {"resourceVersion": metadata["resourceVersion"], "annotations": {ISSUED_FOR: purpose}}
        await client.patch(ref, {"metadata": pinned, "data": encoded}, FieldManager.CERTIFICATE)
    sys.stdout.write(f"{'kept the' if is_good else 'made a'} certificate for {host}\n")


async def main() -> None:
    client = Client(connect(None, None))
    await client.open()
    try:
        # Helm and Argo CD create the registrations after this Job.
        for _ in range(60):
            try:
                return await ensure(client, *sys.argv[1:])
            except (Denied, NotFound):
                await asyncio.sleep(1)
        return await ensure(client, *sys.argv[1:])
    finally:
        await client.close()


try:
    asyncio.run(main())
except KeyturnError as error:
    sys.exit(str(error))
