"""Show what the switch sees: jobs, links, hosts, and traffic that it does not steer."""

import argparse
import asyncio
import json
import time
from functools import partial
from pathlib import Path

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from mlcc.cli.dispatcher import analysis
from mlcc.cli.status_view import Json, render
from mlcc.client import FORMAT_VERSION, fetch, print_json, select
from mlcc.config import add_client_arguments
from mlcc.model import UserError
from mlcc.rpc import Credentials, switch_pb2

WATCH_S = 1.0
"""A large cluster's status can take seconds to make, and changes no faster than people read it."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_client_arguments(parser)
    parser.add_argument("--job", metavar="NAME", help="show only this job, and those that it meets")
    parser.add_argument("--host", metavar="NAME", help="show only this host, and its jobs")
    parser.add_argument("--json", action="store_true", help="print one JSON object per status")
    parser.add_argument("--watch", action="store_true", help="show it again every second")
    parser.add_argument(
        "--save-scenario", type=Path, metavar="FILE", help="save the jobs as a new scenario file"
    )


def run(args: argparse.Namespace) -> int:
    tls = Credentials.read(args.tls) if args.tls else None
    is_part = bool(args.job or args.host)
    show = partial(render, in_full=is_part)
    with asyncio.Runner() as runner:

        def look() -> tuple[switch_pb2.Status, Json | None]:
            status = runner.run(fetch(args.switch, tls))
            status = select(status, args.job, args.host) if is_part else status
            return status, analysis("predict")(status) if status.observing else None

        def view() -> RenderableType:
            try:
                return show(*look())
            except UserError as error:  # it may be back in a moment
                return Text(str(error))

        status, prediction = look()
        if args.save_scenario:
            _save_scenario(status, args.save_scenario)
        if args.json:
            _print_json(status, prediction)
            while args.watch:
                time.sleep(WATCH_S)
                try:
                    _print_json(*look())
                except UserError as error:
                    print(json.dumps({"version": FORMAT_VERSION, "error": str(error)}), flush=True)
        elif args.watch and Console().is_terminal:
            with Live(show(status, prediction), auto_refresh=False) as live:
                while True:
                    time.sleep(WATCH_S)
                    live.update(view(), refresh=True)
        else:
            Console().print(show(status, prediction))
            while args.watch:
                time.sleep(WATCH_S)
                Console().print(view())
    return 0


def _print_json(status: switch_pb2.Status, prediction: Json | None) -> None:
    print_json(status, **{"prediction": {"simulated": True, **prediction}} if prediction else {})


def _save_scenario(status: switch_pb2.Status, path: Path) -> None:
    if not any(job.volume and job.period for job in status.jobs):
        raise UserError("no job shows a period yet, so there is no scenario to save")
    if not any(link.rate for link in status.links):
        raise UserError("no link's rate is known yet, so there is no scenario to save")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(analysis("scenario")(status))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
