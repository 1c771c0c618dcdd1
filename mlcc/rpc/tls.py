"""How clients reach the switch, with mutual TLS or without. `mlcc certs` makes the folders."""

import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import grpc

from mlcc.model import UserError

AUTHORITY, CERTIFICATE, KEY = "ca.pem", "cert.pem", "key.pem"

SWITCH_NAME = "mlcc-switch"
"""The name in every switch's certificate, so that one serves at any address, and for standbys."""

OPERATOR_URI = "mlcc://cluster/operator"

SCHEDULER_URI = "mlcc://cluster/scheduler"
"""Slurm or kube-scheduler, which may ask for placement advice and nothing else."""

_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # so that a new channel is a new connection
    ("grpc.max_receive_message_length", 256 << 20),  # the status of the largest cluster
    # Finds a switch that vanished while nothing was asked of it.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def host_uri(host: str) -> str:
    return f"mlcc://cluster/host/{quote(host, safe='')}"


def is_operator(identities: Iterable[bytes] | None) -> bool:
    return OPERATOR_URI.encode() in (identities or ())


def is_scheduler(identities: Iterable[bytes] | None) -> bool:
    return SCHEDULER_URI.encode() in (identities or ())


def is_host(identities: Iterable[bytes] | None, host: str) -> bool:
    return host_uri(host).encode() in (identities or ())


@dataclass(frozen=True)
class Credentials:
    authority: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def read(cls, folder: Path) -> "Credentials":
        try:
            parts = [(folder / name).read_bytes() for name in (AUTHORITY, CERTIFICATE, KEY)]
            # gRPC would say nothing until a connection failed.
            context = ssl.create_default_context(cafile=folder / AUTHORITY)
            context.load_cert_chain(folder / CERTIFICATE, folder / KEY, password="")
        except ssl.SSLError as error:
            problem = (error.reason or "not PEM").lower().replace("_", " ")
            raise UserError(f"{folder}: {problem}; make it again with mlcc certs") from None
        except OSError as error:
            raise UserError(f"{error.filename}: {error.strerror}; see mlcc certs") from None
        return cls(*parts)

    def for_server(self) -> grpc.ServerCredentials:
        pairs = [(self.key, self.certificate)]
        return grpc.ssl_server_credentials(pairs, self.authority, require_client_auth=True)


def open_channel(address: str, tls: Credentials | None) -> grpc.aio.Channel:
    if tls is None:
        return grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)
    credentials = grpc.ssl_channel_credentials(tls.authority, tls.key, tls.certificate)
    options = [*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", SWITCH_NAME)]
    return grpc.aio.secure_channel(address, credentials, options)
