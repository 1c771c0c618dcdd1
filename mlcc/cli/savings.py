"""Show what MLCC has saved, as measured against short periods without steering."""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from datetime import datetime

from rich.console import Console, RenderableType
from rich.text import Text

from mlcc.cli.since import add_since_argument
from mlcc.cli.status_view import MAX_ROWS, table, user_name
from mlcc.client import fetch_savings, print_json
from mlcc.config import add_client_arguments
from mlcc.model import printable
from mlcc.rpc import Credentials, switch_pb2

ANSWER_S = 60.0
"""An observing switch simulates its jobs first."""

_Saving = switch_pb2.Saving


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_client_arguments(parser)
    add_since_argument(parser, "ever")
    parser.add_argument("--json", action="store_true", help="print it as one JSON object")


def run(args: argparse.Namespace) -> int:
    tls = Credentials.read(args.tls) if args.tls else None
    savings, failures = asyncio.run(fetch_savings(args.switch, tls, args.since or 0.0, ANSWER_S))
    savings.warnings.extend(f"a part is missing, since {failure}" for failure in failures)
    for warning in savings.warnings:
        print(f"Warning: {printable(warning)}.", file=sys.stderr)
    if args.json:
        print_json(savings)
    else:
        for part in _parts(savings):
            Console().print(part)
    return 0


def _parts(savings: switch_pb2.Savings) -> Iterator[RenderableType]:
    total = savings.total
    title = "Simulated: MLCC would have saved" if savings.simulated else "Saved"
    if not (savings.jobs or total.used_gpu_hours):
        cause = "No record could be read" if savings.warnings else "No job has run in that time"
        yield Text(f"{title}: not known yet. {cause}.")
        return
    since = datetime.fromtimestamp(savings.since).strftime("%Y-%m-%d %H:%M")
    figures = f"{total.gpu_hours.value:.3g} GPU-hours, or {_percent(total)}"
    yield Text(f"{title} since {since}: {_in_words(total, figures)}.")
    columns = ["job", "user", "GPU-hours used", "GPU-hours saved", "time saved"]
    yield table(columns, map(_row, savings.jobs), MAX_ROWS)
    meaning = "the simulator's usual error" if savings.simulated else "95% confidence intervals"
    yield Text(f"Brackets give {meaning}.")
    if savings.warnings:
        yield Text("These figures may be incomplete; see the warning.")
    if (rest := total.used_gpu_hours - _listed(savings)) > total.used_gpu_hours * 1e-6:
        yield Text(f"The total includes {rest:.3g} GPU-hours that are not listed by job.")
    if total.verdict == _Saving.LOST:
        yield Text("A saving below zero is time that steering has cost.")
    if total.unmeasured_gpu_hours:
        yield Text(f"{total.unmeasured_gpu_hours:.3g} GPU-hours are not judged, and count as none.")
    if total.gpus_assumed:
        yield Text("A host on which a job does not tell its GPUs counts as having one.")


def _in_words(saving: switch_pb2.Saving, figures: str) -> str:
    if saving.verdict == _Saving.NOTHING:
        is_exact = saving.gpu_hours.low == saving.gpu_hours.high
        return "nothing" if is_exact else f"{figures}, which is not significant"
    return "not known yet" if saving.verdict == _Saving.NOT_KNOWN_YET else figures


def _listed(savings: switch_pb2.Savings) -> float:
    return sum(job.used_gpu_hours for job in savings.jobs)


def _row(job: switch_pb2.Saving) -> list[str]:
    hours = job.gpu_hours
    saved = _in_words(job, f"{hours.value:.3g} ({hours.low:.3g} to {hours.high:.3g})")
    is_timed = job.verdict != _Saving.NOT_KNOWN_YET and hours.low != hours.high
    used = f"{job.used_gpu_hours:.3g}"
    return [job.name, user_name(job.user), used, saved, _percent(job) if is_timed else ""]


def _percent(saving: switch_pb2.Saving) -> str:
    percent = saving.percent
    return f"{percent.value:.1f}% ({percent.low:.1f} to {percent.high:.1f})"
