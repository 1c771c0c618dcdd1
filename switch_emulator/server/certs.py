"""Make the certificates for mutual TLS: a folder for the switch, for operators and for each host.

Run it again to add hosts. It keeps what is there; remove a folder to have it made anew.
"""

import argparse
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from mlcc.config import argument
from mlcc.model import UserError
from mlcc.rpc import AUTHORITY, CERTIFICATE, KEY, OPERATOR_URI, SWITCH_NAME, host_uri
from mlcc.schema import load_topology

LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(days=1)
BROWSER_FILE = "browser.p12"
"""The operator's certificate and key, in the form that browsers import."""
PEM = serialization.Encoding.PEM

Signer = tuple[x509.Certificate, ec.EllipticCurvePrivateKey]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="where to keep them all")
    parser.add_argument(
        "hosts", nargs="*", type=argument(_parse_host), metavar="HOST", help="as an agent's --host"
    )
    parser.add_argument("--topology", type=Path, metavar="FILE", help="for all of its hosts too")


def run(args: argparse.Namespace) -> int:
    racks = load_topology(args.topology).hosts_by_rack() if args.topology else {}
    try:
        hosts = [*args.hosts, *(_parse_host(host) for rack in racks.values() for host in rack)]
    except ValueError as error:
        raise UserError(f"{args.topology}: {error}") from None
    names: dict[str, x509.GeneralName] = {
        "switch": x509.DNSName(SWITCH_NAME),
        "operator": x509.UniformResourceIdentifier(OPERATOR_URI),
        **{f"hosts/{host}": x509.UniformResourceIdentifier(host_uri(host)) for host in hosts},
    }
    try:
        authority = _authority(args.folder)
        for place, name in names.items():
            if not (folder := args.folder / place).joinpath(CERTIFICATE).exists():
                _save(folder, _issue(name, authority), authority[0])
                print(f"made {folder}")
        _bundle_for_browsers(args.folder / "operator")
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None
    return 0


def _authority(root: Path) -> Signer:
    folder = root / "authority"
    if not (folder / CERTIFICATE).exists():
        if (root / "switch").exists():
            raise UserError(f"{folder} is missing, and a new one would not match; put it back")
        authority = _issue(None, None)
        _save(folder, authority, authority[0])
        print(f"made {folder}; it signs the others, so keep it off the cluster")
    return _load(folder)


def _load(folder: Path) -> Signer:
    try:
        key = serialization.load_pem_private_key((folder / KEY).read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return x509.load_pem_x509_certificate((folder / CERTIFICATE).read_bytes()), key
    except (ValueError, TypeError):
        pass
    raise UserError(f"{folder}: is damaged; put a copy back, or start a new folder")


def _issue(name: x509.GeneralName | None, signer: Signer | None) -> Signer:
    """With no name and no signer, an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    title = "MLCC member" if name else "MLCC authority"
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])
    builder = x509.CertificateBuilder(
        issuer_name=signer[0].subject if signer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - CLOCK_SKEW,
        not_valid_after=now + LIFETIME,
    ).add_extension(x509.BasicConstraints(ca=name is None, path_length=None), critical=True)
    if name is not None:
        serves = name.value == SWITCH_NAME
        use = ExtendedKeyUsageOID.SERVER_AUTH if serves else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = builder.add_extension(x509.SubjectAlternativeName([name]), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([use]), critical=False)
    return builder.sign(signer[1] if signer else key, hashes.SHA256()), key


def _save(folder: Path, own: Signer, authority: x509.Certificate) -> None:
    """The certificate comes last: a folder that has one is complete."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    key = own[1].private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    _write_secret(folder / KEY, key)
    (folder / AUTHORITY).write_bytes(authority.public_bytes(PEM))
    (folder / CERTIFICATE).write_bytes(own[0].public_bytes(PEM))


def _bundle_for_browsers(folder: Path) -> None:
    if not (folder / BROWSER_FILE).exists():
        certificate, key = _load(folder)
        bundle = pkcs12.serialize_key_and_certificates(
            b"MLCC operator", key, certificate, None, serialization.NoEncryption()
        )
        _write_secret(folder / BROWSER_FILE, bundle)


def _write_secret(path: Path, secret: bytes) -> None:
    with open(path, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(secret)


def _parse_host(text: str) -> str:
    if not re.fullmatch(r"[\w:][\w.:-]{0,252}", text, re.ASCII):
        raise ValueError(f"{text!r} is not a host name; use letters, digits, dots and hyphens")
    return text
