"""The datapath's own C at 100 and 400 Gbit/s, inside ns-3, against ns-3's Cubic and DCTCP.

Two jobs of eight hosts each have half of them in each of two racks. The switch's scheduler makes
their plans, and the agent's code writes those to each host's board. Nothing is learned or tried:
both know the jobs' phases from the start. All figures are simulated.
"""

import argparse
import random
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise, permutations, product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, cast

from ccp_agent.native import FORECAST_BURSTS, Transport
from ccp_agent.progress import JobMonitor
from ccp_agent.rdma.page import MIN_SILENCE_S
from ccp_agent.shaping.datapaths import KernelJobs
from ccp_agent.shaping.voices import Voices
from mlcc.model import (
    PAYLOAD,
    Demand,
    JobName,
    JobReport,
    Phases,
    Plan,
    Progress,
    Topology,
    Transfer,
)
from mlcc_lab.results import estimate
from switch_emulator.policies import make_policy
from switch_emulator.scheduler import Scheduler

PROGRAM = Path(__file__).parents[1] / "build/ns3/cluster"
HOSTS = ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])
PAYLOAD_SHARE = 8960 / 9002
BUFFER_S, MARKED = 40e-6, 0.25
"""A switch's queue holds this much of its rate, and ECN marks from this share of it."""
JITTER, WARM_UP = 0.02, 4


class Shape(NamedTuple):
    is_ring: bool
    sizes: Sequence[int]
    """Of an iteration's collectives."""
    spread: float
    bursts: int


SHAPES = {
    # One layer's all-gathers of Llama-7B under ZeRO-3, from aliyun/aicb.
    "sharded": Shape(True, [33_554_432] * 4 + [90_177_536] * 3, 0.0, WARM_UP + 14),
    # One layer's activations of GPT-13B, from the same, as if they were routed to experts.
    "all-to-all": Shape(False, [20_971_520], 0.3, WARM_UP + 24),
}


class Case(NamedTuple):
    shape: str
    gbit: int
    control: str
    has_ecn: bool
    delay_us: int = 0
    is_alone: bool = False
    seed: int = 0

    @property
    def rate(self) -> float:
        return self.gbit * 1e9 / 8


class Job:
    """It computes before each burst for as long as the burst needs the link between the racks."""

    def __init__(self, case: Case, number: int) -> None:
        shape, hosts = SHAPES[case.shape], HOSTS[number]
        ring = [*pairwise([*hosts, hosts[0]])] * 4
        self.name, self.hosts = JobName(0, str(number)), hosts
        self.sockets = ring if shape.is_ring else list(permutations(hosts, 2))
        self._per_host = len(self.sockets) // len(hosts)
        share = (len(hosts) - 1) / len(self.sockets)  # of a collective, on each socket
        crossing = sum(source < 8 <= destination for source, destination in self.sockets)
        self._sizes = [round(size * share) for size in shape.sizes]
        self._waits_s = [size * crossing / (case.rate * PAYLOAD_SHARE) for size in self._sizes]
        self._shape, self._rng = shape, random.Random(f"{case.seed} {number}")

    @property
    def period_s(self) -> float:
        return 2 * sum(self._waits_s)

    @property
    def phases(self) -> Phases:
        """As its agents would learn them. They see no silence that is too short."""
        starts = [i for i, wait_s in enumerate(self._waits_s) if wait_s >= MIN_SILENCE_S] or [0]
        sizes = (self._sizes * 2)[starts[0] :]
        edges = [start - starts[0] for start in starts] + [len(self._sizes)]
        return Phases(
            tuple(self._waits_s[start] for start in starts),
            tuple(self._per_host * sum(sizes[a:b]) for a, b in pairwise(edges)),
            varies=bool(self._shape.spread),
        )

    def bursts(self) -> Iterator[tuple[float, int]]:
        """The wait before each, and its bytes on a socket. The job starts at a random time."""
        offset_s, spread = self._rng.uniform(0, self._waits_s[0]), self._shape.spread
        for i in (n % len(self._sizes) for n in range(self._shape.bursts)):
            wait_s, offset_s = offset_s + self._waits_s[i] * self._rng.gauss(1, JITTER), 0.0
            yield wait_s, round(self._sizes[i] * self._rng.uniform(1 - spread, 1 + spread))

    def least_s(self) -> float:
        """After its warm-up, with the network to itself, if no link were ever idle in a burst."""
        s_per_byte = self._waits_s[0] / self._sizes[0]
        return sum(wait_s + size * s_per_byte for wait_s, size in [*self.bursts()][WARM_UP:])


class Board:
    """Takes what an agent would give its datapath and its relay."""

    def __init__(self) -> None:
        self.messages: list[bytes] = []

    def deliver(self, message: bytes, sid: int = 0) -> None:
        self.messages.append(message)

    def follow(self, job: int, plan: Plan) -> None:
        pass

    def number(self, voice: int) -> int:
        return voice


def make_plans(case: Case, jobs: Sequence[Job]) -> dict[tuple[JobName, str], Plan]:
    topology, rate = Topology(), case.rate * PAYLOAD_SHARE / PAYLOAD
    for rack in "01":
        topology.add_rack(rack, rate)
    for host in range(16):
        topology.add_host(str(host), rate, str(host // 8))
    scheduler = Scheduler(topology, make_policy("mlcc"))
    for job in jobs:
        phases, ends = job.phases, dict.fromkeys(job.sockets)
        volume = phases.volume * len(job.hosts) // len(ends)
        progress = Progress(True, 0, 0, volume, job.period_s, phases.silences_s[0])
        for source, destination in ends:
            transfer = Transfer(job.name, str(source), str(destination), destination)
            sockets = len(job.sockets) // len(ends)
            scheduler.handle(0, [Demand(transfer, progress, sockets=sockets, summary=True)])
            scheduler.report(JobReport(job.name, str(source), phases, job.period_s))
    list(scheduler.plan(0))
    return scheduler.take_planned()[1]


def agents_messages(job: Job, host: int, plan: Plan) -> list[bytes]:
    board, monitor = Board(), JobMonitor()
    datapath = KernelJobs(cast(Transport, board), cast(Voices, board))
    peers = [destination for source, destination in job.sockets if source == host]
    for sid, peer in enumerate(peers, start=1):
        datapath.join(sid, 0, peer)
    datapath.set_plan(0, plan.scaled(PAYLOAD))
    monitor.phases = job.phases
    datapath.set_forecast(0, *monitor.forecast(FORECAST_BURSTS, plan.rule.whole_iteration))
    return board.messages


def describe(case: Case) -> Iterator[str]:
    """A job that is alone still has the plan for meeting the other."""
    jobs, buffer = [Job(case, number) for number in range(2)], round(case.rate * BUFFER_S)
    yield f"fabric 16 {case.rate:.0f} {buffer} {round(buffer * MARKED)}"
    yield f"control {case.control} {case.has_ecn:d} {case.delay_us * 1000}"
    plans = make_plans(case, jobs) if case.control == "mlcc" else {}
    for number, job in enumerate(jobs[: 1 if case.is_alone else 2]):
        yield from (f"socket {number} {source} {peer}" for source, peer in job.sockets)
        yield from (f"burst {number} {wait_s * 1e9:.0f} {size}" for wait_s, size in job.bursts())
        for host in job.hosts if plans else ():
            messages = agents_messages(job, host, plans[job.name, str(host)])
            yield from (f"message {host} {message.hex()}" for message in messages)


def play(case: Case) -> list[list[float]]:
    """When each job's bursts end."""
    said = subprocess.check_output([PROGRAM], input="\n".join(describe(case)), text=True)
    ends = [line.split() for line in said.splitlines()]
    return [[int(ns) / 1e9 for job, ns in ends if job == own] for own in "01"[: 2 - case.is_alone]]


def times(case: Case) -> list[float]:
    """Of each job, over its least."""
    ends = enumerate(play(case))
    return [(own[-1] - own[WARM_UP - 1]) / Job(case, n).least_s() for n, own in ends]


def main(seeds: int) -> None:
    columns = {
        "Cubic": ("cubic", False, 0),
        "DCTCP": ("dctcp", True, 0),
        "MLCC, claims 20 µs late": ("mlcc", False, 20),
        "50 µs": ("mlcc", False, 50),
        "200 µs": ("mlcc", False, 200),
        "50 µs, with ECN": ("mlcc", True, 50),
    }
    print(f"| Pair | {' | '.join(columns)} | One job under MLCC |\n" + "|---" * 8 + "|")
    with ProcessPoolExecutor() as pool:
        for shape, gbit in product(SHAPES, (100, 400)):
            cases = [Case(shape, gbit, *own) for own in columns.values()]
            lone = [cases[i]._replace(is_alone=True) for i in (0, 1, 3)]
            pairs = [[pool.submit(times, c._replace(seed=n)) for n in range(seeds)] for c in cases]
            *plain, steered = (own[0] for own in pool.map(times, lone))
            cells = [
                estimate([fmean(run.result()) / min(plain) for run in runs]).text()
                for runs in pairs
            ]
            row = [f"{shape}, {gbit} Gbit/s", *cells, f"{steered / min(plain):.3f}"]
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    main(parser.parse_args().seeds)
