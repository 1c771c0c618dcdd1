"""Gives each node's agent a certificate for that node's name only.

An agent's pod makes a key and files a CertificateSigningRequest. The API server writes into it who
filed it, and the node to which that service account token is bound. The signer, in the switch's
pod, takes the name from there and only the public key from the request.
"""

import asyncio
import logging
from base64 import b64decode, b64encode
from pathlib import Path
from urllib.parse import quote

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from mlcc.model import UserError
from mlcc.rpc import CERTIFICATE, KEY
from switch_emulator.authority import (
    PEM,
    ROLES,
    KeyPair,
    host_name,
    issue,
    new_authority,
    new_key,
    sign,
)
from switch_emulator.sidecars.api import RETRY_S, Api, ApiError, Object, retry

REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
NODE_NAME = "authentication.kubernetes.io/node-name"
SIGNER, AGENT_ACCOUNT, SECRET = "mlcc.invalid/host", "mlcc-agent", "mlcc-authority"
"""As the chart names them."""

log = logging.getLogger(__name__)


async def enroll(api: Api, folder: Path) -> None:
    """Fills the agent's folder. If it fails, the kubelet runs it again."""
    key = new_key()
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, hashes.SHA256())
    spec = {
        "signerName": SIGNER,
        "request": b64encode(request.public_bytes(PEM)).decode(),
        "usages": ["digital signature", "client auth"],
    }
    filed = await api.call("POST", REQUESTS, {"metadata": {"generateName": "mlcc-"}, "spec": spec})
    name = filed["metadata"]["name"]
    log.info("waiting for the switch's pod to sign the request %s", name)
    async for item in api.watch(REQUESTS, f"metadata.name={name}"):
        if reason := _denial(item):
            raise UserError(f"the request {name} was denied: {reason}")
        if chain := item["status"].get("certificate"):
            own, authority = x509.load_pem_x509_certificates(b64decode(chain))
            KeyPair(own, key).save(folder, authority)
            return
    raise UserError(f"the request {name} was not signed; see whether the switch's pod runs")


async def serve_certificates(api: Api, folder: Path, ready: Path) -> None:
    """Makes the folders of the switch, the operator and the scheduler, and then signs requests."""
    authority = await retry(lambda: _load_authority(api))
    if not ready.exists():
        for role, name in ROLES.items():
            (own := issue(authority, name)).save(folder / role, authority.certificate)
            if role == "operator":
                own.save_for_browsers(folder / role)
        ready.touch()
    while True:
        await retry(lambda: _answer_requests(api, authority))
        await asyncio.sleep(RETRY_S)


def certify(spec: Object, namespace: str, authority: KeyPair) -> tuple[str, x509.Certificate]:
    """A request's node and certificate. A ValueError says why it gets none."""
    if spec.get("username") != f"system:serviceaccount:{namespace}:{AGENT_ACCOUNT}":
        raise ValueError(f"only the service account {namespace}/{AGENT_ACCOUNT} may ask")
    if not (nodes := spec.get("extra", {}).get(NODE_NAME)):
        raise ValueError("its service account token is bound to no node")
    try:
        key = x509.load_pem_x509_csr(b64decode(spec["request"])).public_key()
    except (UnsupportedAlgorithm, x509.InvalidVersion):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("its key is not an elliptic curve's")
    return nodes[0], sign(authority, host_name(nodes[0]), key)


async def _load_authority(api: Api) -> KeyPair:
    """The chart ships the secret empty. If two pods fill it at once, one gets a conflict."""
    path = api.path(f"secrets/{SECRET}")
    if not (secret := await api.call("GET", path)).get("data"):
        certificate, key = (b64encode(part).decode() for part in new_authority().to_pem())
        secret = await api.call(
            "PUT", path, secret | {"data": {CERTIFICATE: certificate, KEY: key}}
        )
        log.info("made an authority, in the secret %s", SECRET)
    try:
        return KeyPair.parse(*(b64decode(secret["data"][name]) for name in (CERTIFICATE, KEY)))
    except (KeyError, ValueError):
        raise UserError(f"the secret {SECRET} is damaged; put a copy back, or empty it") from None


async def _answer_requests(api: Api, authority: KeyPair) -> None:
    async for item in api.watch(REQUESTS, f"spec.signerName={SIGNER}"):
        if not (item["status"].get("certificate") or _denial(item)):
            try:
                await _answer(api, item, authority)
            except ApiError as error:
                # Then it has changed or gone, as when another switch's pod was first.
                if error.status not in (404, 409):
                    raise


async def _answer(api: Api, item: Object, authority: KeyPair) -> None:
    """Approves or denies a new request. The approval comes back as a change, and is then signed."""
    name, status = item["metadata"]["name"], item["status"]
    is_approved = any(each["type"] == "Approved" for each in status.get("conditions", []))
    try:
        node, certificate = certify(item["spec"], api.namespace, authority)
    except ValueError as error:
        log.warning("denied the request %r: %s", name, error)
        verdict = {"type": "Failed" if is_approved else "Denied", "message": str(error)}
    else:
        if is_approved:
            chain = certificate.public_bytes(PEM) + authority.certificate.public_bytes(PEM)
            status["certificate"] = b64encode(chain).decode()
            await api.call("PUT", _path(name, "status"), item)
            log.info("signed a certificate for the node %s", node)
            return
        verdict = {"type": "Approved", "message": f"for the node {node}"}
    status.setdefault("conditions", []).append(verdict | {"status": "True", "reason": "MLCC"})
    await api.call("PUT", _path(name, "approval"), item)


def _path(name: str, part: str) -> str:
    return f"{REQUESTS}/{quote(name, safe='')}/{part}"


def _denial(item: Object) -> str:
    for condition in item["status"].get("conditions", []):
        if condition["type"] in ("Denied", "Failed"):
            return str(condition.get("message") or "by an administrator")
    return ""
