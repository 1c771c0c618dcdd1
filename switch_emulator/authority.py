"""The cluster's certificate authority, and the folders that it makes for each role."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from mlcc.rpc import AUTHORITY, CERTIFICATE, KEY, OPERATOR_URI, SCHEDULER_URI, SWITCH_NAME, host_uri

LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(days=1)
BROWSER_FILE = "browser.p12"
"""The operator's certificate and key, in the form that browsers import."""
PEM = serialization.Encoding.PEM

ROLES: dict[str, x509.GeneralName] = {
    "switch": x509.DNSName(SWITCH_NAME),
    "operator": x509.UniformResourceIdentifier(OPERATOR_URI),
    "scheduler": x509.UniformResourceIdentifier(SCHEDULER_URI),
}

_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def parse(cls, certificate: bytes, key: bytes) -> "KeyPair":
        """Raises a ValueError if either is damaged."""
        try:
            parsed = serialization.load_pem_private_key(key, None)
        except TypeError:
            raise ValueError("the key has a password") from None
        if not isinstance(parsed, ec.EllipticCurvePrivateKey):
            raise ValueError("the key is not an elliptic curve's")
        return cls(x509.load_pem_x509_certificate(certificate), parsed)

    def to_pem(self) -> tuple[bytes, bytes]:
        form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return self.certificate.public_bytes(PEM), self.key.private_bytes(PEM, *form)

    def save(self, folder: Path, authority: x509.Certificate) -> None:
        """The certificate comes last: a folder that has one is complete."""
        certificate, key = self.to_pem()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_secret(folder / KEY, key)
        (folder / AUTHORITY).write_bytes(authority.public_bytes(PEM))
        (folder / CERTIFICATE).write_bytes(certificate)

    def save_for_browsers(self, folder: Path) -> None:
        bundle = pkcs12.serialize_key_and_certificates(
            b"MLCC operator", self.key, self.certificate, None, serialization.NoEncryption()
        )
        _write_secret(folder / BROWSER_FILE, bundle)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def host_name(host: str) -> x509.GeneralName:
    return x509.UniformResourceIdentifier(host_uri(host))


def new_authority() -> KeyPair:
    key, name = new_key(), _subject("MLCC authority")
    builder = (
        _builder(name, name, key.public_key())
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    return KeyPair(builder.sign(key, hashes.SHA256()), key)


def sign(
    authority: KeyPair, name: x509.GeneralName, key: ec.EllipticCurvePublicKey
) -> x509.Certificate:
    serves = name == ROLES["switch"]
    # A switch also calls the others that it shares a cluster with.
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *[ExtendedKeyUsageOID.SERVER_AUTH] * serves]
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    return (
        _builder(authority.certificate.subject, _subject("MLCC member"), key)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(issuer, critical=False)
        .sign(authority.key, hashes.SHA256())
    )


def issue(authority: KeyPair, name: x509.GeneralName) -> KeyPair:
    key = new_key()
    return KeyPair(sign(authority, name, key.public_key()), key)


def _subject(title: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])


def _builder(
    issuer: x509.Name, subject: x509.Name, key: ec.EllipticCurvePublicKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=now - CLOCK_SKEW,
        not_valid_after=now + LIFETIME,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _write_secret(path: Path, secret: bytes) -> None:
    with open(path, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(secret)
