"""Plays jobs on a testbed, one replayer per job and host, and collects their times."""

import json
import os
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from mlcc._errors import UserError
from mlcc._job import NAME_VARIABLE, WEIGHT_VARIABLE, job_of
from mlcc_lab import _network
from mlcc_lab._results import JobTimes
from mlcc_lab._testbed import Testbed
from mlcc_lab._timeline import Arrival
from mlcc_workloads import _replayer
from mlcc_workloads._scenario import JobSpec

FIRST_PORT = 20000
LEAD_S = 0.1


@dataclass(eq=False)
class _Rank:
    job: JobSpec
    host: str
    process: "subprocess.Popen[bytes]"
    unread: bytes = b""
    ends_s: list[float] = field(default_factory=list)
    rtts_s: list[float] = field(default_factory=list)
    retransmissions: int = 0

    def say(self, value: object) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(value).encode() + b"\n")
        self.process.stdin.flush()


def replay(
    testbed: Testbed,
    jobs: Sequence[JobSpec],
    iterations: int,
    on_progress: Callable[[float], None] = lambda done: None,
    *,
    stop: threading.Event | None = None,
    checked: bool = False,
    first_port: int = FIRST_PORT,
) -> tuple[list[JobTimes], list[Arrival]]:
    """Runs until every job has completed `iterations`, or has left, or until `stop` is set."""
    with ExitStack() as stack:
        ranks = {
            job.name: [
                _launch(stack, testbed, job, _describe(job, host, first_port + i, checked))
                for host in job.all_hosts
            ]
            for i, job in enumerate(jobs)
        }
        everyone = [rank for own in ranks.values() for rank in own]
        lines = _lines(testbed, everyone)
        for _ in everyone:
            next(lines)  # "ready"
        zero = time.monotonic() + LEAD_S
        for rank in everyone:
            rank.say(zero + rank.job.start)

        arrivals, counted = [], [rank for rank in everyone if not rank.job.cross]
        for rank, line in lines:
            rank.ends_s.append(line["end"] - zero)
            rank.rtts_s.append(line["rtt_s"])
            rank.retransmissions = line["retransmissions"]
            for at, src, size in line["arrivals"]:
                span = (at - zero, at - zero + _replayer.SAMPLE_S)
                arrivals.append(Arrival(*span, rank.job.name, src, rank.host, size))
            done = min(len(r.ends_s) / (r.job.iterations or iterations) for r in counted)
            on_progress(done)
            if done >= 1 or (stop and stop.is_set()):
                break

    times = []
    for job in jobs:
        ends = map(max, zip(*(rank.ends_s for rank in ranks[job.name]), strict=False))
        tcp = {
            "retransmissions": sum(rank.retransmissions for rank in ranks[job.name]),
            "rtt_s": round(fmean([t for rank in ranks[job.name] for t in rank.rtts_s] or [0]), 6),
        }
        times.append(JobTimes.of(job, [job.start, *ends], tcp))
    return times, arrivals


def _launch(stack: ExitStack, testbed: Testbed, job: JobSpec, part: _replayer.Rank) -> _Rank:
    process = testbed.popen(
        part["host"],
        [sys.executable, "-I", "-S", _replayer.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=_environment(job),
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    rank = _Rank(job, part["host"], process)
    rank.say(part)
    return rank


def _environment(job: JobSpec) -> dict[str, str]:
    """Whatever job this process is part of, cross traffic is part of none."""
    inherited = {name: value for name, value in os.environ.items() if not job_of({name: value})}
    named = {NAME_VARIABLE: job.name, WEIGHT_VARIABLE: str(job.weight)}
    return inherited if job.cross else inherited | named


def _describe(job: JobSpec, host: str, port: int, checked: bool) -> _replayer.Rank:
    def exchange(size: int) -> list[_replayer.Step]:
        return [
            (
                {send.dst: send.size for send in step if send.src == host},
                {send.src: send.size for send in step if send.dst == host},
            )
            for step in job.steps(size)
        ]

    steps, computes = exchange(job.size), host != job.server
    return {
        "host": host,
        "port": port,
        "sockets": job.sockets,
        "receivers": {peer: _network.address(peer) for sends, _ in steps for peer in sends},
        "senders": len({peer for _, receives in steps for peer in receives}),
        "buckets": [(b.ready_s if computes else 0.0, exchange(b.size)) for b in job.schedule()],
        "jitter": job.jitter,
        "seed": f"{job.name}/{host}",
        "iterations": job.iterations,
        "checked": checked,
    }


def _lines(testbed: Testbed, ranks: Sequence[_Rank]) -> Iterator[tuple[_Rank, Any]]:
    """What the ranks print. It fails if one of them, or a daemon, stops."""
    with selectors.DefaultSelector() as selector:
        for rank in ranks:
            assert rank.process.stdout
            selector.register(rank.process.stdout, selectors.EVENT_READ, rank)
        while True:
            for key, _ in selector.select(timeout=1):
                rank = key.data
                if not (data := os.read(key.fd, 1 << 16)):
                    why = rank.process.communicate()[1].decode().strip() or "it was killed"
                    raise UserError(f"job {rank.job.name!r} has stopped on {rank.host}: {why}")
                *complete, rank.unread = (rank.unread + data).split(b"\n")
                yield from ((rank, json.loads(line)) for line in complete)
            testbed.check_daemons()
