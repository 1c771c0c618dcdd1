"""Who may do what, over gRPC and HTTP alike.

               with --tls, a certificate of     by default          with --insecure
READ           anyone but a scheduler           any local user      anyone
HOLD_HOSTS     the operator or a scheduler      root or our user    anyone
GIVE_ORDERS    the operator                     root or our user    anyone
SPEAK_AS_HOST  that host                        root or our user    anyone
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple
from urllib.parse import unquote

import grpc

from mlcc.rpc import is_host, is_operator, is_scheduler, split_address
from switch_emulator.server.local_users import Endpoint, user_of


class Right(Enum):
    READ = "read the status"
    HOLD_HOSTS = "ask for advice, which holds hosts"
    GIVE_ORDERS = "give orders"
    SPEAK_AS_HOST = "speak as a host"


class Caller(NamedTuple):
    client: Endpoint
    server: Endpoint
    identities: Sequence[bytes]
    """The names in its certificate, which the cluster's authority has signed."""


@dataclass
class Access:
    has_tls: bool
    is_insecure: bool
    listening: Endpoint = ("", 0)
    """For gRPC, which does not tell a call's local address."""

    def refusal(self, caller: Caller, right: Right, host: str = "") -> str:
        """Empty if the caller has the right."""
        if self.has_tls:
            return _by_certificate(caller.identities, right, host)
        if self.is_insecure or right is Right.READ:
            return ""
        if (user := user_of(caller.client, caller.server)) is None:
            return "no process on the switch's machine has this connection open"
        if user in (0, os.geteuid()):
            return ""
        return f"only root and the switch's own user may {right.value}; others need --tls"

    def caller(self, context: "grpc.aio.ServicerContext[Any, Any]") -> Caller:
        client, (host, port) = peer_of(context), self.listening
        if host == "localhost":
            host = "::1" if ":" in client[0] else "127.0.0.1"
        return Caller(client, (host, port), list(context.peer_identities() or ()))


def peer_of(context: "grpc.aio.ServicerContext[Any, Any]") -> Endpoint:
    return split_address(unquote(context.peer()).partition(":")[2])


def _by_certificate(names: Sequence[bytes], right: Right, host: str) -> str:
    match right:
        case Right.READ if is_scheduler(names):
            return "a scheduler's certificate may only ask for advice"
        case Right.HOLD_HOSTS if not (is_operator(names) or is_scheduler(names)):
            return "this needs the scheduler's or the operator's certificate"
        case Right.GIVE_ORDERS if not is_operator(names):
            return "this needs the operator's certificate; give --tls that folder"
        case Right.SPEAK_AS_HOST if not is_host(names, host):
            return f"its certificate is not that of host {host!r}"
    return ""
