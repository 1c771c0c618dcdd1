"""Run the cluster's switch: it tells each agent when its jobs may send, and how fast."""

import argparse
import gc
import logging
import resource
import socket
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from mlcc.cli import run_command
from mlcc.config import DEFAULT_ADDRESS, add_tls_argument, argument, parse_address
from mlcc.model import MAX_WEIGHT, UserError, parse_weight
from mlcc.rpc import (
    Credentials,
    add_metrics_argument,
    is_loopback,
    serve_metrics,
    split_address,
    switch_pb2,
    switch_pb2_grpc,
    until_stopped,
)
from switch_emulator.cluster import Etcd, Member, parse_endpoints
from switch_emulator.history import Store, default_folder
from switch_emulator.page import serve_page
from switch_emulator.policies import NAMES, add_policy_arguments, make_policy
from switch_emulator.server import MAX_MESSAGE_SIZE, Links, Rules, SwitchService, serve_advice

__all__: list[str] = []

_SERVER_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second switch would quietly take half of the agents
    ("grpc.max_receive_message_length", MAX_MESSAGE_SIZE),
    ("grpc.max_concurrent_streams", 8),  # of one connection
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Finds an agent that vanished without closing the connection.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.bdp_probe", 0),  # its pings would double the packets of a calm agent
    # Agents that all come back at once wait their turn, and are not turned away.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
]

FULL_COLLECTIONS = 1000
"""Garbage is sought among all objects only after this many smaller searches, and not Python's 10.
With 10,000 agents, it stalls the switch for half a second."""

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=argument(parse_address),
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help="beyond loopback, it needs --tls or --insecure (default: %(default)s)",
    )
    add_tls_argument(parser)
    parser.add_argument(
        "--insecure", action="store_true", help="let anyone who can reach the port steer jobs"
    )
    parser.add_argument(
        "--topology",
        type=Path,
        metavar="FILE",
        help="hosts, racks and pods; it is read again when it changes (default: no racks)",
    )
    parser.add_argument(
        "--policy", choices=NAMES, default="mlcc", help="how to schedule (default: %(default)s)"
    )
    parser.add_argument(
        "--observe",
        action="store_true",
        help="control nothing; mlcc status then says what scheduling would save",
    )
    parser.add_argument(
        "--max-weight",
        type=argument(parse_weight),
        default=MAX_WEIGHT,
        metavar="W",
        help="a job that asks for more gets this (default: %(default)g)",
    )
    parser.add_argument(
        "--state",
        type=Path,
        metavar="FOLDER",
        help="where pauses, weights and savings are kept (default: ~/.local/state/mlcc)",
    )
    parser.add_argument(
        "--page",
        type=argument(parse_address),
        metavar="HOST:PORT",
        help="serve a live page there, under the same access rules as --listen",
    )
    parser.add_argument(
        "--advice",
        type=argument(parse_address),
        metavar="HOST:PORT",
        help="tell Slurm and Kubernetes there where to place jobs, and anyone who can reach it",
    )
    parser.add_argument(
        "--etcd",
        type=argument(parse_endpoints),
        metavar="HOST:PORT,...",
        help="divide the cluster with the other switches on this etcd, and keep orders there",
    )
    parser.add_argument(
        "--etcd-tls", type=Path, metavar="FOLDER", help="with etcd's ca.pem, cert.pem and key.pem"
    )
    parser.add_argument(
        "--advertise",
        type=argument(_parse_advertised),
        metavar="HOST:PORT",
        help="where the other switches send this one's agents (default: as --listen)",
    )
    add_metrics_argument(parser)
    add_policy_arguments(parser)


def run(args: argparse.Namespace) -> int:
    sys.setswitchinterval(0.0005)  # so that no other thread keeps a grant waiting for long
    for address, could in ((args.listen, "steer"), (args.page, "see all")):
        if address and not (args.tls or args.insecure or is_loopback(address)):
            raise UserError(
                f"anyone who can reach {address} could {could} jobs; "
                "add --tls with a folder from mlcc certs, or --insecure"
            )
    tls = Credentials.read(args.tls) if args.tls else None
    policy = make_policy("fair" if args.observe else args.policy, args)
    rules = Rules(args.policy, args.observe, bool(tls), args.max_weight)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each agent takes one
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        links = Links(args.topology)
        service = SwitchService(links, policy, _store(args, stack), rules, _member(args, links))
        uvloop.run(_serve(args, tls, service))
    return 0


def _parse_advertised(text: str) -> str:
    """An IPv6 address may lack its brackets, as Kubernetes gives it."""
    host, port = text.rpartition(":")[::2]
    return parse_address(f"[{host}]:{port}" if ":" in host and host[0] != "[" else text)


def _member(args: argparse.Namespace, links: Links) -> Member | None:
    if not args.etcd:
        if args.etcd_tls or args.advertise:
            raise UserError("--etcd-tls and --advertise are for several switches; add --etcd")
        return None
    host, port = split_address(args.advertise or args.listen)
    if not port:
        raise UserError("the other switches must know this one's port; give --listen one")
    if args.etcd_tls:
        Credentials.read(args.etcd_tls)
    address = f"{socket.getfqdn()}:{port}" if host in ("0.0.0.0", "::") else None
    return Member(
        Etcd(args.etcd, args.etcd_tls), address or args.advertise or args.listen, links.topology
    )


def _store(args: argparse.Namespace, stack: ExitStack) -> Store:
    """Switches that share a user's folder are told apart by their ports."""
    if args.state:
        return Store(args.state / "switch.sqlite")
    if port := split_address(args.listen)[1]:
        return Store(default_folder() / f"switch-{port}.sqlite")
    return Store(Path(stack.enter_context(tempfile.TemporaryDirectory()), "switch.sqlite"))


async def _serve(args: argparse.Namespace, tls: Credentials | None, service: SwitchService) -> None:
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    switch_pb2_grpc.add_SwitchServicer_to_server(service, server)  # type: ignore[no-untyped-call]
    await _add_standard_services(server, is_shared=bool(args.etcd))
    try:
        if tls:
            port = server.add_secure_port(args.listen, tls.for_server())
        else:
            port = server.add_insecure_port(args.listen)
    except RuntimeError:
        raise UserError(
            f"cannot listen on {args.listen}; the port is taken, or the address is not this host's"
        ) from None
    await server.start()
    gc.freeze()  # so that a full collection, which stalls every grant, has little to walk
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTIONS)
    manner = "observing only" if args.observe else f"with policy {args.policy}"
    log.info("listening on %s:%d %s", args.listen.rpartition(":")[0], port, manner)
    try:
        savings = partial(service.GetSavings, switch_pb2.SavingsRequest())
        with (
            serve_metrics(args.metrics, service.measure),
            serve_advice(args.advice, service.adviser),
            serve_page(args.page, args.tls, service.picture, savings),
        ):
            await until_stopped(*service.tasks())
    finally:
        await server.stop(None)


class _SharedHealth(health.aio.HealthServicer):  # type: ignore[misc]
    """Answers only by the service's name. Agents that know nothing of shares ask without one, and
    would leave their own switch for any earlier one of their list that answered."""

    async def Check(self, request: health_pb2.HealthCheckRequest, context: Any) -> Any:
        if not request.service:
            await context.abort(grpc.StatusCode.NOT_FOUND, "name the service mlcc.v1.Switch")
        return await super().Check(request, context)


async def _add_standard_services(server: grpc.aio.Server, *, is_shared: bool) -> None:
    name = switch_pb2.DESCRIPTOR.services_by_name["Switch"].full_name
    healthy = _SharedHealth() if is_shared else health.aio.HealthServicer()
    await healthy.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    reflection.enable_server_reflection(
        [name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )


if __name__ == "__main__":
    raise SystemExit(run_command("switch", sys.modules[__name__], sys.argv[1:]))
