"""Plays a scenario's jobs on a testbed, replayed or real, and collects their times."""

import math
import selectors
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from mlcc.model import UserError
from mlcc_lab.results import Arrival, JobTimes, Json
from mlcc_lab.testbed.replayed_jobs import Replaying, start_replayers
from mlcc_lab.testbed.template_jobs import open_gate, start_template
from mlcc_lab.testbed.testbed import Testbed
from mlcc_workloads.launch import Running
from mlcc_workloads.replay import SAMPLE_S
from mlcc_workloads.scenarios import JobSpec

FIRST_PORT = 20000
LEAD_S = 0.1
"""Time for every rank to read when it is to start."""


@dataclass(eq=False)
class _Rank:
    job: JobSpec
    process: Replaying | Running
    reports: list[Json] = field(default_factory=list)
    """One for each iteration."""

    @property
    def iterates(self) -> bool:
        return isinstance(self.process, Replaying) or self.process.process.role == "worker"


def replay(
    testbed: Testbed,
    jobs: Sequence[JobSpec],
    iterations: int,
    on_progress: Callable[[float], None] = lambda done: None,
    *,
    duration_s: float = math.inf,
    stop: threading.Event | None = None,
    checked: bool = False,
    first_port: int = FIRST_PORT,
) -> tuple[list[JobTimes], list[Arrival]]:
    """Runs until every job has completed `iterations`, or has left, or until `duration_s` has
    passed or `stop` is set."""
    with ExitStack() as stack:
        everyone, folders = [], {}
        for port, job in enumerate(jobs, start=first_port):
            processes: Sequence[Replaying | Running]
            if job.template:
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir=testbed.folder))
                folders[job.name] = Path(folder)
                launch = start_template(testbed, job, port, Path(folder), iterations)
                processes = stack.enter_context(launch)
            else:
                processes = stack.enter_context(start_replayers(testbed, job, port, checked))
            everyone += [_Rank(job, process) for process in processes]
        ranks = [rank for rank in everyone if rank.iterates]
        reports = _reports(testbed, everyone)
        for _ in ranks:
            next(reports)  # that it is ready
        zero = time.monotonic() + LEAD_S
        for rank in ranks:
            if isinstance(rank.process, Replaying):
                rank.process.start(zero + rank.job.start)
            else:
                open_gate(folders[rank.job.name], zero + rank.job.start)

        arrivals, counted = [], [rank for rank in ranks if not rank.job.cross]
        for rank, report in reports:
            rank.reports.append(report)
            if isinstance(rank.process, Replaying):
                for at, src, size in report.pop("arrivals"):
                    span = (at - zero, at - zero + SAMPLE_S)
                    arrivals.append(Arrival(*span, rank.job.name, src, rank.process.host, size))
            done = min(len(r.reports) / (r.job.iterations or iterations) for r in counted)
            on_progress(done := max(done, (time.monotonic() - zero) / duration_s))
            if done >= 1 or (stop and stop.is_set()):
                break
    return [_times(job, [r.reports for r in ranks if r.job is job], zero) for job in jobs], arrivals


def _times(job: JobSpec, reports: list[list[Json]], zero: float) -> JobTimes:
    ends = [max(report["end"] for report in each) - zero for each in zip(*reports, strict=False)]
    facts: Json = {}
    if job.template:
        if digests := [report["weights"] for report in reports[0] if "weights" in report]:
            facts["weights"] = digests[0]
    else:
        for count in ("retransmissions", "segments"):
            facts[count] = sum(own[-1][count] for own in reports if own)
        facts["rtt_s"] = round(fmean([r["rtt_s"] for own in reports for r in own] or [0]), 6)
    return JobTimes.of(job, [job.start, *ends], facts)


def _reports(testbed: Testbed, ranks: Sequence[_Rank]) -> Iterator[tuple[_Rank, Json]]:
    """What the ranks print. It fails if one of them, or a daemon, does."""
    with selectors.DefaultSelector() as selector:
        for rank in ranks:
            selector.register(rank.process, selectors.EVENT_READ, rank)
        while selector.get_map():
            for key, _ in selector.select(timeout=1):
                rank = key.data
                try:
                    reports = rank.process.read()
                except UserError as error:
                    raise UserError(f"job {rank.job.name!r}: {error}") from None
                if reports is None:
                    selector.unregister(rank.process)
                yield from ((rank, report) for report in reports or ())
            testbed.check_daemons()
