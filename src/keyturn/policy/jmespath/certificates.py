"""`x509_decode`: a certificate or a certificate request, with the fields that Go's crypto/x509 gives it in JSON."""

import base64
import re
import warnings
from typing import Any
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from keyturn.manifests.scalars import as_json
from keyturn.policy.jmespath.errors import ArgumentError

# Some authorities in use have a serial number that is not positive, and Go reads them. A filter for the whole process,
# as catch_warnings is not safe in threads.
warnings.filterwarnings("ignore", "Parsed a (serial number|negative serial number)", module=__name__)

_NAME_LISTS = {
    "Country": "2.5.4.6",
    "Organization": "2.5.4.10",
    "OrganizationalUnit": "2.5.4.11",
    "Locality": "2.5.4.7",
    "Province": "2.5.4.8",
    "StreetAddress": "2.5.4.9",
    "PostalCode": "2.5.4.17",
}
# Go's numbers for these.
_KEY_TYPES = {rsa.RSAPublicKey: 1, ec.EllipticCurvePublicKey: 3, ed25519.Ed25519PublicKey: 4}
_SIGNATURES = {f"1.2.840.113549.1.1.{arc}": code for arc, code in ((4, 2), (5, 3), (11, 4), (12, 5), (13, 6))}
_SIGNATURES |= {"1.2.840.10045.4.1": 9, "1.3.101.112": 16} | {f"1.2.840.10045.4.3.{n}": n + 8 for n in (2, 3, 4)}
_PSS_HASHES = {"sha256": 13, "sha384": 14, "sha512": 15}
_EXTENDED_USAGES = {"2.5.29.37.0": 0} | {f"1.3.6.1.5.5.7.3.{n}": n for n in range(1, 10)}
_USAGES = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
)


def decode(pem: bytes) -> dict[str, Any]:
    """Return the fields of the first certificate or request in the text. Raises ArgumentError if there is none."""
    label = re.search(rb"-----BEGIN ([^-]*)-----", pem)
    try:
        if label and label[1] == b"CERTIFICATE":
            return _certificate(x509.load_pem_x509_certificate(pem))
        if label and label[1] == b"CERTIFICATE REQUEST":
            request = x509.load_pem_x509_csr(pem)
            return _shared(request) | {"Version": 0, "RawTBSCertificateRequest": _base64(request.tbs_certrequest_bytes)}
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion, x509.DuplicateExtension):
        raise ArgumentError("the certificate or request is malformed") from None
    raise ArgumentError("the text does not begin with a PEM certificate or request; under data, base64_decode it first")


def _shared(signed: x509.Certificate | x509.CertificateSigningRequest) -> dict[str, Any]:
    key = signed.public_key()
    numbers = key.public_numbers() if isinstance(key, rsa.RSAPublicKey) else None
    algorithm = _SIGNATURES.get(signed.signature_algorithm_oid.dotted_string, 0)
    if signed.signature_algorithm_oid == x509.SignatureAlgorithmOID.RSASSA_PSS and signed.signature_hash_algorithm:
        algorithm = _PSS_HASHES.get(signed.signature_hash_algorithm.name, 0)
    names = _extension(signed, x509.SubjectAlternativeName) or ()
    der = serialization.Encoding.DER
    return {
        "Raw": _base64(signed.public_bytes(der)),
        "RawSubject": _base64(signed.subject.public_bytes()),
        "RawSubjectPublicKeyInfo": _base64(key.public_bytes(der, serialization.PublicFormat.SubjectPublicKeyInfo)),
        "Signature": _base64(signed.signature),
        "SignatureAlgorithm": algorithm,
        "PublicKeyAlgorithm": next((code for kind, code in _KEY_TYPES.items() if isinstance(key, kind)), 0),
        "PublicKey": {"N": str(numbers.n), "E": numbers.e} if numbers else None,
        "Subject": _name(signed.subject),
        "Extensions": [
            {"Id": _arcs(each.oid), "Critical": each.critical, "Value": _base64(each.value.public_bytes())}
            for each in signed.extensions
        ]
        or None,
        "ExtraExtensions": None,
        "DNSNames": _texts(names, x509.DNSName),
        "EmailAddresses": _texts(names, x509.RFC822Name),
        "IPAddresses": _texts(names, x509.IPAddress),
        "URIs": list(map(_url, _texts(names, x509.UniformResourceIdentifier) or ())) or None,
    }


def _certificate(certificate: x509.Certificate) -> dict[str, Any]:
    def extension(kind: type[x509.ExtensionType]) -> Any:
        return _extension(certificate, kind)

    def access(method: x509.ObjectIdentifier) -> list[str] | None:
        entries = extension(x509.AuthorityInformationAccess) or ()
        return _texts([each.access_location for each in entries if each.access_method == method])

    constraints, usage = extension(x509.BasicConstraints), extension(x509.KeyUsage)
    # The last two can be read only beside key agreement.
    usages = _USAGES[: None if usage.key_agreement else -2] if usage else ()
    extended = [each.dotted_string for each in extension(x509.ExtendedKeyUsage) or ()]
    depth = constraints.path_length if constraints else None
    points = extension(x509.CRLDistributionPoints) or ()
    return _shared(certificate) | {
        "RawTBSCertificate": _base64(certificate.tbs_certificate_bytes),
        "RawIssuer": _base64(certificate.issuer.public_bytes()),
        "Version": certificate.version.value + 1,
        "SerialNumber": as_json(certificate.serial_number),
        "Issuer": _name(certificate.issuer),
        "NotBefore": f"{certificate.not_valid_before_utc:%Y-%m-%dT%H:%M:%SZ}",
        "NotAfter": f"{certificate.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}",
        "KeyUsage": sum(getattr(usage, name) << bit for bit, name in enumerate(usages)),
        "ExtKeyUsage": [_EXTENDED_USAGES[oid] for oid in extended if oid in _EXTENDED_USAGES] or None,
        "BasicConstraintsValid": constraints is not None,
        "IsCA": bool(constraints and constraints.ca),
        "MaxPathLen": depth if depth is not None else -1 if constraints else 0,
        "MaxPathLenZero": depth == 0,
        "SubjectKeyId": _key_id(extension(x509.SubjectKeyIdentifier)),
        "AuthorityKeyId": _key_id(extension(x509.AuthorityKeyIdentifier)),
        "OCSPServer": access(x509.OID_OCSP),
        "IssuingCertificateURL": access(x509.OID_CA_ISSUERS),
        "CRLDistributionPoints": _texts([name for point in points for name in point.full_name or ()]),
        "PolicyIdentifiers": [_arcs(each.policy_identifier) for each in extension(x509.CertificatePolicies) or ()]
        or None,
    }


def _extension(signed: x509.Certificate | x509.CertificateSigningRequest, kind: type[x509.ExtensionType]) -> Any:
    return next((each.value for each in signed.extensions if isinstance(each.value, kind)), None)


def _name(name: x509.Name) -> dict[str, Any]:
    def values(oid: str) -> list[Any]:
        return [each.value for each in name if each.oid.dotted_string == oid]

    return {field: values(oid) or None for field, oid in _NAME_LISTS.items()} | {
        "SerialNumber": ["", *values("2.5.4.5")][-1],
        "CommonName": ["", *values("2.5.4.3")][-1],
        "Names": [{"Type": _arcs(each.oid), "Value": each.value} for each in name if isinstance(each.value, str)]
        or None,
        "ExtraNames": None,
    }


def _texts(names: Any, kind: type[x509.GeneralName] = x509.UniformResourceIdentifier) -> list[str] | None:
    return [str(name.value) for name in names if isinstance(name, kind)] or None


def _url(text: str) -> dict[str, str]:
    parts = urlsplit(text)
    return {"Scheme": parts.scheme, "Host": parts.netloc, "Path": parts.path, "RawQuery": parts.query}


def _key_id(extension: Any) -> str | None:
    return _base64(extension.key_identifier) if extension and extension.key_identifier else None


def _arcs(oid: x509.ObjectIdentifier) -> list[int]:
    return list(map(int, oid.dotted_string.split(".")))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
