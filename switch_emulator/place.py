"""Choose the free hosts on which a new job costs all jobs least."""

# Imports take most of this command's time, so each way to an answer loads only its own.

import argparse
import json
from pathlib import Path

from mlcc.config import add_client_arguments, argument
from mlcc.model import (
    UserError,
    format_hostlist,
    parse_count,
    parse_hostlist,
    parse_name,
    printable,
)

__all__: list[str] = []


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--count", type=argument(parse_count), required=True, metavar="N", help="of hosts"
    )
    parser.add_argument(
        "--free",
        type=argument(parse_hostlist),
        required=True,
        metavar="HOSTLIST",
        help="those to choose from, like gpu[01-16,20]",
    )
    parser.add_argument(
        "--like",
        type=argument(parse_name),
        metavar="JOB",
        help="one that sends as the new job will, and has run since the switch started",
    )
    parser.add_argument(
        "--topology", type=Path, metavar="FILE", help="ask no switch, and take the network for idle"
    )
    parser.add_argument("--json", action="store_true", help="also give the job's forecast slowdown")
    add_client_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if args.count > len(args.free):
        raise UserError(f"{args.count} hosts are wanted, but --free has only {len(args.free)}")
    hosts, slowdown = _alone(args) if args.topology else _ask(args)
    if args.json:
        print(json.dumps({"hosts": hosts, "slowdown": round(slowdown, 3)}))
    else:
        print(printable(format_hostlist(hosts)))
    return 0


def _alone(args: argparse.Namespace) -> tuple[list[str], float]:
    from mlcc.schema import load_topology
    from switch_emulator.placement import Traffic, advise

    if args.like:
        raise UserError("only a switch knows the job of --like; leave out that or --topology")
    try:
        return advise(load_topology(args.topology), [], args.free, args.count, Traffic())
    except ValueError as error:
        raise UserError(f"{args.topology}: {error}") from None


def _ask(args: argparse.Namespace) -> tuple[list[str], float]:
    import asyncio

    from mlcc.client import call
    from mlcc.rpc import Credentials, switch_pb2

    tls = Credentials.read(args.tls) if args.tls else None
    request = switch_pb2.PlaceRequest(count=args.count, free=args.free, like=args.like)
    answer = asyncio.run(call(args.switch, tls, "Place", request))
    return list(answer.hosts), answer.slowdown
