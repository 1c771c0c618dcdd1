"""Run the cluster's switch: it tells each agent when its jobs may send, and how fast."""

import argparse
import gc
import logging
import resource
import socket
import sys
import tempfile
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from mlcc.cli import run_command
from mlcc.config import DEFAULT_ADDRESS, add_tls_argument, argument, parse_address
from mlcc.model import Topology, UserError, parse_weight
from mlcc.rpc import (
    Credentials,
    add_metrics_argument,
    is_loopback,
    split_address,
    switch_pb2,
    switch_pb2_grpc,
    until_stopped,
)
from switch_emulator.cluster import Cluster
from switch_emulator.etcd import Etcd, Login, Member, parse_endpoints
from switch_emulator.history import Store, default_folder
from switch_emulator.policies import NAMES, add_policy_arguments, make_policy
from switch_emulator.server import MAX_MESSAGE_SIZE, Access, Rules, SwitchService, TopologyFile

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
    ("grpc.http2.bdp_probe", 0),  # its pings would double the packets of an idle agent
    # Agents that all come back at once wait their turn, and are not turned away.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
]

DEFAULT_MAX_WEIGHT = 4.0
"""Any user can set a job's weight, and one without a bound would starve all other jobs."""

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
        "--insecure",
        action="store_true",
        help="let anyone who can reach the port steer jobs, and not only root and this user",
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
        default=DEFAULT_MAX_WEIGHT,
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
        help="tell Slurm and Kubernetes there where to place jobs, under the same access rules",
    )
    parser.add_argument(
        "--etcd",
        type=argument(parse_endpoints),
        metavar="HOST:PORT,...",
        help="divide the cluster with the other switches on this etcd, and keep orders there",
    )
    parser.add_argument(
        "--etcd-tls",
        type=Path,
        metavar="FOLDER",
        help="with etcd's ca.pem, and cert.pem and key.pem if it asks for a certificate",
    )
    parser.add_argument("--etcd-user", metavar="NAME", help="if etcd asks for a password")
    parser.add_argument("--etcd-password-file", type=Path, metavar="FILE", help="of that user")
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
    doors = {"steer jobs": args.listen, "see all jobs": args.page, "hold hosts": args.advice}
    for could, address in doors.items():
        if address and not (args.tls or args.insecure or is_loopback(address)):
            raise UserError(
                f"anyone who can reach {address} could {could}; "
                "add --tls with a folder from mlcc certs, or --insecure"
            )
    tls = Credentials.read(args.tls) if args.tls else None
    policy = make_policy("fair" if args.observe else args.policy, args)
    access = Access(bool(tls), args.insecure)
    rules = Rules(args.policy, access, args.max_weight)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each agent takes one
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        file, checks = TopologyFile(args.topology), args.observe or policy.uses_claims
        cluster = Cluster(file.topology, policy, checks=checks, observing=args.observe)
        store, member = _store(args, stack), _member(args, cluster.links.topology)
        service = SwitchService(cluster, file, store, rules, member, tls)
        uvloop.run(_serve(args, tls, access, service))
    return 0


def _parse_advertised(text: str) -> str:
    """An IPv6 address may lack its brackets, as Kubernetes gives it."""
    host, port = text.rpartition(":")[::2]
    return parse_address(f"[{host}]:{port}" if ":" in host and host[0] != "[" else text)


def _member(args: argparse.Namespace, topology: Topology) -> Member | None:
    if not args.etcd:
        if args.etcd_tls or args.etcd_user or args.etcd_password_file or args.advertise:
            raise UserError(
                "--advertise and the --etcd- flags are for several switches; add --etcd"
            )
        return None
    host, port = split_address(args.advertise or args.listen)
    if not port:
        raise UserError("the other switches must know this one's port; give --listen one")
    if bool(args.etcd_user) != bool(args.etcd_password_file):
        raise UserError("--etcd-user and --etcd-password-file go together; give both")
    login = Login(args.etcd_user, args.etcd_password_file) if args.etcd_user else None
    etcd = Etcd(args.etcd, args.etcd_tls, login)
    address = f"{socket.getfqdn()}:{port}" if host in ("0.0.0.0", "::") else None
    return Member(etcd, address or args.advertise or args.listen, topology)


def _store(args: argparse.Namespace, stack: ExitStack) -> Store:
    """Switches that share a user's folder are told apart by their ports."""
    if args.state:
        return Store(args.state / "switch.sqlite")
    if port := split_address(args.listen)[1]:
        return Store(default_folder() / f"switch-{port}.sqlite")
    return Store(Path(stack.enter_context(tempfile.TemporaryDirectory()), "switch.sqlite"))


async def _serve(
    args: argparse.Namespace, tls: Credentials | None, access: Access, service: SwitchService
) -> None:
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    switch_pb2_grpc.add_SwitchServicer_to_server(service, server)  # type: ignore[no-untyped-call]
    await _add_standard_services(server)
    try:
        if tls:
            port = server.add_secure_port(args.listen, tls.for_server())
        else:
            port = server.add_insecure_port(args.listen)
    except RuntimeError:
        raise UserError(
            f"cannot listen on {args.listen}; the port is taken, or the address is not this host's"
        ) from None
    access.listening = split_address(args.listen)[0], port
    await server.start()
    gc.freeze()  # so that a full collection, which stalls every grant, has little to walk
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTIONS)
    manner = "observing only" if args.observe else f"with policy {args.policy}"
    log.info("listening on %s:%d %s", args.listen.rpartition(":")[0], port, manner)
    try:
        with _serve_web(args, service, access):
            await until_stopped(*service.tasks())
    finally:
        await server.stop(None)


def _serve_web(
    args: argparse.Namespace, service: SwitchService, access: Access
) -> AbstractContextManager[None]:
    if not (args.page or args.advice or args.metrics):
        return nullcontext()
    from switch_emulator.web import serve_web  # slow to import

    return serve_web(args, service, access)


async def _add_standard_services(server: grpc.aio.Server) -> None:
    name = switch_pb2.DESCRIPTOR.services_by_name["Switch"].full_name
    healthy = health.aio.HealthServicer()
    await healthy.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    reflection.enable_server_reflection(
        [name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )


if __name__ == "__main__":
    raise SystemExit(run_command("switch", sys.modules[__name__], sys.argv[1:]))
