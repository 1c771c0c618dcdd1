"""The list of pods, from a server on loopback whose certificates are like an old EKS cluster's."""

import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ccp_agent.identity import Pods, kubernetes

PEM = serialization.Encoding.PEM
POD = {
    "metadata": {"uid": "u", "namespace": "n", "name": "p", "labels": {"job-name": "a"}},
    "spec": {"containers": []},
}


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["Authorization"] == "Bearer secret" else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"items": [POD]}).encode())


def certify(name, extension, issuer=None):
    """It has no key identifiers, and no key usage."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer, signed_by = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    builder = x509.CertificateBuilder(signed_by, subject, key.public_key(), 1)
    builder = builder.not_valid_before(now - timedelta(1)).not_valid_after(now + timedelta(1))
    return key, builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256())


def authority(issuer=None):
    return certify("kubernetes" if issuer else "root", x509.BasicConstraints(True, None), issuer)


@pytest.fixture
def api_server(tmp_path, monkeypatch):
    @contextmanager
    def serve(trusted, signer, address="127.0.0.1"):
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
        key, certificate = certify("kube-apiserver", names, signer)
        form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (own := tmp_path / "server.pem").write_bytes(
            key.private_bytes(PEM, *form) + certificate.public_bytes(PEM)
        )
        (tmp_path / "ca.crt").write_bytes(trusted[1].public_bytes(PEM))
        (tmp_path / "token").write_text("secret")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(own)
        with HTTPServer(("127.0.0.1", 0), Api) as server:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            monkeypatch.setattr(kubernetes, "ACCOUNT", tmp_path)
            monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
            (thread := threading.Thread(target=server.handle_request, daemon=True)).start()
            yield Pods("h1")
            thread.join()

    return serve


@pytest.mark.parametrize("is_intermediate", [False, True])
def test_the_clusters_authority_is_enough(api_server, is_intermediate):
    trusted = authority(authority() if is_intermediate else None)
    with api_server(trusted, trusted) as pods:
        assert pods.read() == ""
        assert pods.find("u").job == "a"


def test_a_server_of_another_authority_or_address_is_refused(api_server):
    trusted = authority()
    for signer, address in [(authority(), "127.0.0.1"), (trusted, "127.0.0.2")]:
        with api_server(trusted, signer, address) as pods:
            assert "certificate verify failed" in pods.read()
            assert pods.find("u") is None
