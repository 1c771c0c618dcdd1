"""A job's traffic as fluid streams, and how links are shared among them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ccp_agent.progress import JobMonitor, TransferMonitor
from mlcc.model import (
    EVERYONE,
    MAX_OVERRUN_S,
    PAYLOAD,
    JobName,
    Lag,
    Link,
    Plan,
    Steering,
    Topology,
    Transfer,
)
from mlcc_lab.simulator.routes import Routes, is_merged
from mlcc_workloads.scenarios import JobSpec, nic_name
from switch_emulator.scheduler import Load, Spare, by_weight, even_speeds

MAX_STAGES = 3
"""The stages of a longer pipeline keep pace with the slowest, as a ring's hosts do."""


@dataclass(eq=False)
class Sender:
    """What a host's agent and datapath know of a job. Hosts that send alike have one for all."""

    hosts: list[str]
    monitor: JobMonitor = field(default_factory=JobMonitor)
    plans: dict[str, Plan] = field(default_factory=dict)
    plan: Plan = field(default_factory=Plan)
    """That of a host which takes turns, if any does."""
    position: float = 0.0
    """The bytes that each of the hosts has sent."""
    lag: Lag = field(default_factory=Lag)
    busy_streams: int = 0
    drained_at: float = -math.inf
    goal: float = 0.0
    """The position that its priority counts towards."""

    def look_up_goal(self) -> None:
        start, bursts = self.monitor.forecast(1, self.plan.rule.whole_iteration)
        self.goal = start + (bursts[0][2] if bursts else 0)

    def priority_s(self) -> float:
        remaining_s = abs(self.goal - self.position) / self.plan.exchange.rate
        if self.position >= self.goal:
            remaining_s = min(remaining_s, MAX_OVERRUN_S)
        return self.plan.rule.priority_s(remaining_s, self.lag.seconds)


@dataclass(eq=False)
class Stream:
    """Transfers that carry equal bytes at one rate. Sizes and rates are those of each."""

    job: JobSpec
    sender: Sender
    monitor: TransferMonitor
    ceilings: dict[Transfer, float]
    bytes_per_size: float
    full_rate: float
    load: Load
    sockets: int
    takes_grants: bool = True
    demand_at: float = -math.inf
    left: float = 0.0
    unobserved: float = 0.0
    rate: float = 0.0
    due_rate: float = 0.0
    """Its fair share."""

    @property
    def per_host(self) -> float:
        """Transfers."""
        return len(self.ceilings) / len(self.sender.hosts)


def rounds_of(job: JobSpec, topology: Topology, routes: Routes) -> list[list[Stream]]:
    """An exchange: the streams of each round start when those of the round before have ended."""
    nics = [nic_name(number) for number in job.nics]
    # Sockets on different paths run at different rates, so each is then a stream of its own.
    lanes = job.sockets if any(len(set(paths)) > 1 for paths in routes.values()) else 1

    def stream(sender: Sender, keys: list[Transfer], share: float) -> Stream:
        if keys[0].dst == EVERYONE:
            carried = topology.spread({(key.src, key.nics[0]): 1.0 for key in keys}, job.hosts)
        else:
            paths = (topology.path(key.src, key.dst, key.nics, key.path) for key in keys)
            carried = dict(Counter(link for path in paths for link in path))
        seconds = {link: n / (topology.capacity[link] * PAYLOAD) for link, n in carried.items()}
        longest, monitor = max(seconds.values()), TransferMonitor(sender.monitor)
        load = tuple((link, time / longest) for link, time in seconds.items())
        ceilings, share = dict.fromkeys(keys, math.inf), share / len(nics) / lanes
        return Stream(
            job, sender, monitor, ceilings, share, 1 / longest, load, job.sockets // lanes
        )

    def streams(sender: Sender, sends: Iterable[tuple[str, str]], share: float) -> list[Stream]:
        keys = [
            Transfer(JobName(0, job.name), *ends, nics=(nic, nic)) for ends in sends for nic in nics
        ]
        by_lane = (
            [
                key._replace(serial=lane, path=routes[key][lane] if key in routes else 0)
                for key in keys
            ]
            for lane in range(lanes)
        )
        return [stream(sender, own, share) for own in by_lane]

    unit = len(job.hosts)  # a size that every pattern splits exactly
    if is_merged(job):  # as agents report it
        return [streams(Sender(job.hosts), ((host, EVERYONE) for host in job.hosts), 1 - 1 / unit)]
    rounds = job.exchange(unit)
    if job.pattern in ("ring", "all-to-all"):
        share = len(rounds) * (rounds[0][0].size / unit)
        return [streams(Sender(job.hosts), (send[:2] for send in rounds[0]), share)]
    if job.pattern == "pipeline" and unit > MAX_STAGES:
        sender = Sender(job.hosts)
        return [streams(sender, (send[:2] for send in sends), 1.0) for sends in rounds]
    senders = {host: Sender([host]) for host in job.all_hosts}
    return [
        [s for send in sends for s in streams(senders[send.src], [send[:2]], send.size / unit)]
        for sends in rounds
    ]


def share_links(streams: Sequence[Stream]) -> None:
    """Sets their rates: by class or turn, and within one max-min per socket, under the ceilings."""
    caps = [
        min(1.0, min(s.ceilings.values()) / s.full_rate) if s.takes_grants else 1.0 for s in streams
    ]
    speeds = list(caps)
    if len(streams) > 1 and _overloaded(streams, caps):
        spare = Spare()
        for level in _levels(streams):
            loads, own_caps = [streams[i].load for i in level], [caps[i] for i in level]
            weights = [streams[i].sockets / streams[i].full_rate for i in level]
            for i, speed in zip(level, by_weight(loads, weights, spare, own_caps), strict=True):
                speeds[i] = speed
    dues = (
        even_speeds([s.load for s in streams], [s.sender.plan.rule.due for s in streams])
        if speeds != caps
        else caps
    )
    for stream, speed, due in zip(streams, speeds, dues, strict=True):
        stream.rate, stream.due_rate = stream.full_rate * speed, stream.full_rate * due


def _levels(streams: Sequence[Stream]) -> list[list[int]]:
    """Indexes, in the order in which they are served.

    A job has one priority on all of its hosts. One that makes no claims shares with the first of
    those that do, or with the last class.
    """
    priorities: dict[str, float] = {}
    for stream in streams:
        if stream.sender.plan.steering is Steering.TURNS:
            own_s = stream.sender.priority_s()
            priorities[stream.job.name] = min(own_s, priorities.get(stream.job.name, own_s))
    turns = {name: i for i, name in enumerate(sorted(priorities, key=priorities.__getitem__))}
    marked = [s.sender.plan for s in streams if s.sender.plan.steering is Steering.CLASSES]
    last_class = len(marked[0].rule.classes) - 1 if marked else 0
    levels: dict[tuple[int, int], list[int]] = {}
    for i, stream in enumerate(streams):
        plan = stream.sender.plan
        class_ = plan.rule.level if plan.steering is Steering.CLASSES else last_class
        levels.setdefault((class_, turns.get(stream.job.name, 0)), []).append(i)
    return [levels[key] for key in sorted(levels)]


def _overloaded(streams: Sequence[Stream], speeds: Sequence[float]) -> bool:
    used: dict[Link, float] = {}
    for stream, speed in zip(streams, speeds, strict=True):
        for link, share in stream.load:
            used[link] = used.get(link, 0.0) + share * speed
    return max(used.values(), default=0.0) > 1 + 1e-9


def job_load(job: JobSpec, topology: Topology, routes: Routes) -> tuple[dict[Link, float], float]:
    """The most of each link that the job takes when alone, and its time on them an iteration."""
    load: dict[Link, float] = {}
    total_s = 0.0
    for streams in rounds_of(job, topology, routes):
        seconds: dict[Link, float] = {}
        for stream in streams:
            for link, share in stream.load:
                own_s = share * job.size * stream.bytes_per_size / stream.full_rate
                seconds[link] = seconds.get(link, 0.0) + own_s
        total_s += (longest_s := max(seconds.values()))
        load |= {link: max(load.get(link, 0.0), s / longest_s) for link, s in seconds.items()}
    return load, total_s
