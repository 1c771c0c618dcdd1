"""What `mlcc pause`, `resume` and `weight` have in common."""

import argparse
import asyncio
import pwd
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mlcc.client import Refusal, call
from mlcc.config import add_client_arguments, argument
from mlcc.model import UserError, parse_name, printable
from mlcc.rpc import Credentials, switch_pb2


def add_job_arguments(parser: argparse.ArgumentParser, *, optional: bool) -> None:
    parser.add_argument(
        "job",
        nargs="?" if optional else None,
        type=argument(parse_name),
        metavar="JOB",
        help="as mlcc status shows it" + (" (default: all)" if optional else ""),
    )
    parser.add_argument(
        "--user", type=argument(_parse_user), help="whose job, if several have one of that name"
    )
    add_client_arguments(parser)


def order(args: argparse.Namespace, action: str, weight: float = 0.0) -> int:
    if args.user is not None and not args.job:
        raise UserError("--user tells apart jobs of one name; give the job too")
    name = (args.job or "").encode(errors="backslashreplace").decode()  # as agents report it
    request = switch_pb2.ControlRequest(action=action, job=name, user=args.user, weight=weight)
    tls = Credentials.read(args.tls) if args.tls else None
    reply = asyncio.run(_send(args.switch, tls, request))
    print(f"The switch {printable(reply.done)}.")
    if reply.warning:
        print(f"Warning: {printable(reply.warning)}.", file=sys.stderr)
    return 0


async def _send(
    addresses: Sequence[str], tls: Credentials | None, request: switch_pb2.ControlRequest
) -> Any:
    """Where switches share a cluster, only those with some of a job's hosts know it."""
    try:
        return await call(addresses, tls, "Control", request)
    except Refusal as refusal:
        for address in refusal.others:
            with suppress(UserError):
                return await call([address], tls, "Control", request)
        raise


def _parse_user(text: str) -> int:
    if text.isascii() and text.isdecimal() and int(text) < 2**32:
        return int(text)
    try:
        return pwd.getpwnam(text).pw_uid
    except KeyError:
        raise ValueError(f"this machine has no user {text!r}; give the number") from None
