"""Run the cluster's switch: it tells each agent when its jobs may send, and how fast."""

import argparse
import asyncio
import gc
import logging
import sys
from pathlib import Path

import grpc

from mlcc._cli import argument, run_command
from mlcc._control import DEFAULT_ADDRESS, parse_address
from mlcc._daemon import until_stopped
from mlcc._errors import UserError
from mlcc._proto import switch_pb2_grpc
from mlcc._topology import Topology
from mlcc._topology_files import load_topology
from switch_emulator._policies import NAMES, add_policy_arguments, make_policy
from switch_emulator._service import SwitchService

__all__: list[str] = []

_SERVER_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second switch would quietly take half of the agents
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Finds an agent that vanished without closing the connection.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
]

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=argument(parse_address),
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help="where agents reach it; whoever can, can steer jobs (default: %(default)s)",
    )
    parser.add_argument(
        "--topology",
        type=Path,
        metavar="FILE",
        help="hosts, racks and pods (default: one switch, and the rates that agents report)",
    )
    parser.add_argument(
        "--policy", choices=NAMES, default="mlcc", help="how to schedule (default: %(default)s)"
    )
    add_policy_arguments(parser)


def run(args: argparse.Namespace) -> int:
    topology = Topology() if args.topology is None else load_topology(args.topology)
    asyncio.run(_serve(args, SwitchService(topology, make_policy(args.policy, args))))
    return 0


async def _serve(args: argparse.Namespace, service: SwitchService) -> None:
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    switch_pb2_grpc.add_SwitchServicer_to_server(service, server)  # type: ignore[no-untyped-call]
    try:
        port = server.add_insecure_port(args.listen)
    except RuntimeError:
        raise UserError(
            f"cannot listen on {args.listen}; the port is taken, or the address is not this host's"
        ) from None
    await server.start()
    gc.freeze()  # so that a full collection, which stalls every grant, has little to walk
    log.info("listening on %s:%d with policy %s", args.listen.rpartition(":")[0], port, args.policy)
    try:
        await until_stopped(service.keep_time(), service.keep_planning())
    finally:
        await server.stop(None)


if __name__ == "__main__":
    raise SystemExit(run_command("switch", sys.modules[__name__], sys.argv[1:]))
