"""Turns iteration times into the result that `bench` and `simulate` print."""

import argparse
import math
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from mlcc.config import argument
from mlcc.model import UserError, parse_count, printable, suggest
from mlcc_lab.results.files import WARM_UP, Cross, JobResult, Result, Run
from mlcc_lab.results.machine import describe_commit, describe_machine
from mlcc_lab.results.repeats import summaries
from mlcc_workloads.scenarios import MAX_QUEUES, JobSpec, Network

Json = dict[str, Any]

ITERATIONS = 50


@dataclass(frozen=True)
class JobTimes:
    name: str
    marks_s: Sequence[float]
    """Since the run began: when the job started, then when each of its iterations ended."""
    leaves: bool = False
    cross_size: int = 0
    """For cross traffic, the bytes of an iteration."""
    facts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, job: JobSpec, marks_s: list[float], facts: Mapping[str, Any]) -> "JobTimes":
        size = (
            sum(send.size for step in job.exchange(job.size) for send in step) if job.cross else 0
        )
        return cls(job.name, marks_s, job.iterations is not None, size, facts)

    @property
    def iterations_s(self) -> list[float]:
        return [end - start for start, end in pairwise(self.marks_s)]

    @property
    def steady_mean_s(self) -> float:
        return fmean(self.iterations_s[WARM_UP:])


def add_run_arguments(parser: argparse.ArgumentParser, default_algorithms: str) -> None:
    parser.add_argument("scenario", metavar="SCENARIO", help="a file, or a built-in name like pair")
    parser.add_argument(
        "--algorithms",
        default=default_algorithms,
        metavar="A,B",
        help="what to compare (default: %(default)s)",
    )
    parser.add_argument(
        "--iterations",
        type=argument(_parse_iterations),
        default=ITERATIONS,
        metavar="N",
        help=f"how many the slowest job completes (default: {ITERATIONS})",
    )
    parser.add_argument(
        "--queues",
        type=int,
        choices=range(1, MAX_QUEUES + 1),
        metavar="N",
        help="give every port this many priority queues, whatever the scenario says",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="save it, for mlcc report")


def parse_algorithms(text: str, known: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in known:
            raise UserError(f"unknown algorithm {name!r}; {suggest(name, known)}")
    return names


def summarise_run(
    algorithm: str, jobs: Sequence[JobTimes], alone_s: Mapping[str, float], warm_up_s: float = 0.0
) -> Run:
    """It counts the iterations after warm-up during which all jobs ran.

    Where some job leaves, there may be no such time, and all iterations after warm-up count.
    """
    cross = [
        Cross(
            name=job.name, bytes_per_s=round(job.cross_size / fmean(job.iterations_s or [math.inf]))
        )
        for job in jobs
        if job.cross_size
    ]
    jobs = [job for job in jobs if not job.cross_size]
    first = max(job.marks_s[0] for job in jobs)
    last = min(job.marks_s[-1] for job in jobs)
    if any(job.leaves for job in jobs):
        first, last = -math.inf, math.inf
    entries: list[JobResult] = []
    slowdowns: list[float] = []
    for job in jobs:
        times = job.iterations_s
        counted = [
            i
            for i in range(WARM_UP, len(times))
            if job.marks_s[i] >= max(first, warm_up_s) and job.marks_s[i + 1] <= last
        ]
        if not counted:
            past = f"its first {WARM_UP}" + " and the warm-up" * bool(warm_up_s)
            raise UserError(
                f"job {job.name!r} completed no iteration past {past} while all jobs ran; "
                "raise --iterations, or a bench's --duration"
            )
        own = [times[i] / alone_s[job.name] for i in counted]
        slowdowns += own
        entries.append(
            JobResult(
                name=job.name,
                alone_s=round(alone_s[job.name], 6),
                slowdown=round(fmean(own), 4),
                start_s=round(job.marks_s[0], 6),
                iterations_s=[round(time, 6) for time in times],
                counted=(counted[0], counted[-1] + 1),
                **job.facts,
            )
        )
    return Run(
        algorithm=algorithm,
        mean_slowdown=round(fmean(entry.slowdown for entry in entries), 4),
        worst_slowdown=max(entry.slowdown for entry in entries),
        p99_slowdown=round(float(np.percentile(slowdowns, 99)), 4),
        jobs=entries,
        cross=cross or None,
    )


def deliver(
    scenario: str,
    network: Network,
    runs: list[Run],
    args: argparse.Namespace,
    *,
    simulated: bool,
    **more: Any,
) -> Result:
    """Prints the result of `runs`, and saves it if the flags ask for that. `more` are its keys."""
    result = Result(
        scenario=scenario,
        runs=runs,
        simulated=simulated,
        machine=describe_machine(),
        command=shlex.join(["mlcc", *sys.argv[1:]]),
        commit=describe_commit(),
        queues=network.queues,
        **more,
    )
    if args.json:
        print(result.to_json())
    else:
        _print_result(result)
    if args.save:
        try:
            args.save.write_text(result.to_json() + "\n")
        except OSError as error:
            raise UserError(f"{args.save}: {error.strerror}") from None
    return result


def _print_result(result: Result) -> None:
    kind = "simulated slowdown" if result.simulated else "slowdown"
    title = f"{result.scenario}: {kind} (1.000 is as fast as alone)"
    entries, columns = summaries(result), ["algorithm", "mean", "worst job", "p99"]
    rows = [
        [
            own.algorithm,
            *(x.text() for x in (own.mean_slowdown, own.worst_slowdown, own.p99_slowdown)),
        ]
        for own in entries
    ]
    if entries[-1].difference:
        columns.append(f"vs {entries[0].algorithm}")
        for row, own in zip(rows, entries, strict=True):
            row.append(own.difference.text(signed=True) if own.difference else "")
    if result.warm_up_s:
        title += f", after the first {result.warm_up_s:g} s"
    print_table(title, columns, rows)
    if (result.repeats or 0) > 1:
        print(f"Means of {result.repeats} repeats, with 95% intervals.")


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*(Column(Text(printable(column))) for column in columns))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(Text(printable(title)), table)


def _parse_iterations(text: str) -> int:
    count = parse_count(text)
    if count <= WARM_UP:
        raise ValueError(f"must be above {WARM_UP}, since the first {WARM_UP} are not counted")
    return count
