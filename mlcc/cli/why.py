"""Say whether each job is slow, why, and what that costs."""

import argparse
import asyncio
import json
import sys
from collections.abc import Iterator
from datetime import datetime

from google.protobuf.json_format import MessageToDict

from mlcc.cli.since import add_since_argument
from mlcc.cli.status_view import MAX_ROWS, user_name
from mlcc.client import FORMAT_VERSION, fetch_why
from mlcc.config import add_client_arguments, argument
from mlcc.model import UserError, parse_name, printable
from mlcc.rpc import Credentials, switch_pb2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        nargs="?",
        type=argument(parse_name),
        metavar="JOB",
        help="as mlcc status shows it (default: all)",
    )
    add_since_argument(parser, "only now")
    parser.add_argument("--json", action="store_true", help="print it as one JSON object")
    add_client_arguments(parser)


def run(args: argparse.Namespace) -> int:
    tls = Credentials.read(args.tls) if args.tls else None
    name = (args.job or "").encode(errors="backslashreplace").decode()  # as agents report it
    since = 0.0 if args.since is None else max(args.since, 1.0)
    why = asyncio.run(fetch_why(args.switch, tls, switch_pb2.WhyRequest(job=name, since=since)))
    for warning in why.warnings:
        print(f"Warning: {printable(warning)}.", file=sys.stderr)
    if name and not why.jobs:
        when = "has shown a period in that time" if since else "runs now; --since finds ended ones"
        raise UserError(f"no job {name!r} {when}")
    jobs = sorted(why.jobs, key=lambda job: (-sum(f.cost for f in job.findings), -job.slowdown))
    if args.json:
        print(json.dumps({"version": FORMAT_VERSION, "jobs": list(map(_as_json, jobs))}))
    else:
        for line in _lines(jobs, is_past=bool(since)):
            print(printable(line))
    return 0


def _as_json(job: switch_pb2.Pace) -> dict[str, object]:
    return {
        "name": job.name,
        "user": job.user,
        "period": job.period or None,
        "slowdown": job.slowdown or None,
        "ended": job.has_ended,
        "findings": [
            MessageToDict(finding, always_print_fields_with_no_presence=True)
            for finding in job.findings
        ],
    }


def _lines(jobs: list[switch_pb2.Pace], *, is_past: bool) -> Iterator[str]:
    shown = jobs if len(jobs) <= MAX_ROWS else [job for job in jobs if job.findings]
    for job in shown:
        ended = ", ended" * job.has_ended
        yield f"{job.name} ({user_name(job.user)}{ended}): {_pace(job, is_past)}"
        for finding in job.findings:
            when = f"since {_time(finding.since)}"
            if finding.HasField("until"):
                when = f"from {_time(finding.since)} to {_time(finding.until)}"
            yield f"  {finding.cause}, {finding.cost:.0%} of its time {when}: {finding.text}."
            yield f"    {finding.remedy}."
    if not jobs:
        yield "No job has shown a period in that time." if is_past else "No job is running."
    elif rest := [job for job in jobs if not job.findings] * (shown is not jobs):
        unknown = sum(not job.slowdown for job in rest)
        yield f"{len(rest)} jobs have no finding. The slowdown of {unknown} of them is not known."


def _pace(job: switch_pb2.Pace, is_past: bool) -> str:
    if not job.period:
        return "it shows no period yet, so its slowdown is not known."
    if not job.slowdown:
        return f"it stands still, after iterations of {job.period:.3f} s."
    figures = f"slowdown {job.slowdown:.2f}, at {job.period:.3f} s an iteration"
    return f"{figures}{' on average' * is_past}.{' No finding.' * (not job.findings)}"


def _time(unix_time: float) -> str:
    moment = datetime.fromtimestamp(unix_time)
    return f"{moment:%H:%M:%S}" if moment.date() == datetime.now().date() else f"{moment:%F %T}"
