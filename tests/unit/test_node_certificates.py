"""Which requests the chart's signer grants, and for which name."""

from base64 import b64encode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ed25519

from mlcc.rpc import OPERATOR_URI, host_uri, is_host, is_operator
from switch_emulator.authority import PEM, new_authority, new_key
from switch_emulator.sidecars.certificates import NODE_NAME, certify

AUTHORITY = new_authority()
EMPTY = x509.CertificateSigningRequestBuilder(x509.Name([]))


def spec(request=None, username="system:serviceaccount:mlcc:mlcc-agent", nodes=("h1",)):
    request = request or EMPTY.sign(new_key(), hashes.SHA256())
    extra = {NODE_NAME: list(nodes)}
    return {"username": username, "extra": extra, "request": b64encode(request.public_bytes(PEM))}


def test_the_name_is_the_tokens_node_whatever_is_asked_for():
    wanted = [x509.UniformResourceIdentifier(uri) for uri in (host_uri("h2"), OPERATOR_URI)]
    request = EMPTY.add_extension(x509.SubjectAlternativeName(wanted), critical=True)
    request = request.add_extension(x509.BasicConstraints(True, None), critical=True)
    _, certificate = certify(spec(request.sign(new_key(), hashes.SHA256())), "mlcc", AUTHORITY)
    certificate.verify_directly_issued_by(AUTHORITY.certificate)
    find = certificate.extensions.get_extension_for_class
    assert [name.value for name in find(x509.SubjectAlternativeName).value] == [host_uri("h1")]
    assert not find(x509.BasicConstraints).value.ca


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        (spec(username="system:serviceaccount:other:mlcc-agent"), "only the service account"),
        (spec(username="system:serviceaccount:mlcc:default"), "only the service account"),
        (spec(nodes=[]), "bound to no node"),
        (spec(EMPTY.sign(ed25519.Ed25519PrivateKey.generate(), None)), "its key"),
    ],
)
def test_other_requests_are_denied(asked, reason):
    with pytest.raises(ValueError, match=reason):
        certify(asked, "mlcc", AUTHORITY)


def test_the_names_of_the_shared_certificates_allow_nothing():
    assert not is_host([b"any-host.mlcc.invalid"], "h1")
    assert not is_operator([b"operator.mlcc.invalid"])
