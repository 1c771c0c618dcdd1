"""Do one of the tasks that the Helm chart's pods need, in a pod of that chart."""

import argparse
import asyncio
from pathlib import Path

from mlcc.model import UserError
from mlcc.rpc import until_stopped
from switch_emulator.sidecars.api import ApiError, connect
from switch_emulator.sidecars.certificates import enroll, serve_certificates
from switch_emulator.sidecars.state import StateKeeper

READY = "ready"
"""The switch's container starts once each sidecar has made this file in its folder."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", choices=["enroll", "sign", "keep-state"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pod", default="", help="this pod's name, for keep-state")
    parser.add_argument("--switches", type=int, default=1, help="their number, for keep-state")


def run(args: argparse.Namespace) -> int:
    try:
        asyncio.run(_run(args))
    except ApiError as error:
        raise UserError(str(error)) from None
    return 0


async def _run(args: argparse.Namespace) -> None:
    async with connect() as api:
        if args.task == "enroll":
            await until_stopped(enroll(api, args.folder))
        elif args.task == "sign":
            await until_stopped(serve_certificates(api, args.folder, args.folder / READY))
        else:
            keeper = StateKeeper(api, args.folder, args.pod, args.switches)
            await until_stopped(keeper.run(args.folder / READY))
            await keeper.save()  # Kubernetes stops a sidecar only after the switch has ended
