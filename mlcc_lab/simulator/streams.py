"""A job's traffic as fluid streams, and how links are shared among them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ccp_agent.progress import JobMonitor, TransferMonitor
from mlcc.model import EVERYONE, MAX_PEERS, PAYLOAD, Link, Plan, Steering, Topology, Transfer
from mlcc_workloads.scenarios import JobSpec, Send
from switch_emulator.scheduler import Load, Spare, by_weight


@dataclass(eq=False)
class Sender:
    """What a host's agent and datapath know of a job. Hosts that send alike have one for all."""

    hosts: list[str]
    monitor: JobMonitor = field(default_factory=JobMonitor)
    plan: Plan = field(default_factory=Plan)
    position: float = 0.0
    """The bytes that each of the hosts has sent."""
    busy_streams: int = 0
    drained_at: float = -math.inf
    goal: float = 0.0
    """The position that its rank counts towards."""

    def look_up_goal(self) -> None:
        start, bursts = self.monitor.forecast(1, self.plan.rule.whole_iteration)
        self.goal = start + (bursts[0][2] if bursts else 0)

    def rank_s(self, now: float) -> float:
        remaining_s = abs(self.goal - self.position) / self.plan.rate
        return self.plan.rule.rank_s(remaining_s, now - self.monitor.burst_start)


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
    takes_grants: bool = True
    demand_at: float = -math.inf
    left: float = 0.0
    unobserved: float = 0.0
    rate: float = 0.0

    @property
    def per_host(self) -> int:
        """Transfers."""
        return len(self.ceilings) // len(self.sender.hosts)


def rounds_of(job: JobSpec, topology: Topology) -> list[list[Stream]]:
    """An exchange: the streams of each round start when those of the round before have ended."""
    unit = len(job.hosts)  # a size that every pattern splits exactly
    if job.pattern == "all-to-all" and unit - 1 > MAX_PEERS:
        return [[_merged(job, topology)]]
    rounds = job.exchange(unit)

    def stream(sender: Sender, sends: list[Send], repeats: int) -> Stream:
        crossings = Counter(link for send in sends for link in topology.path(send.src, send.dst))
        seconds = {link: n / (topology.capacity[link] * PAYLOAD) for link, n in crossings.items()}
        longest = max(seconds.values())
        ceilings = {Transfer(job.name, send.src, send.dst): math.inf for send in sends}
        load = tuple((link, time / longest) for link, time in seconds.items())
        share = repeats * sends[0].size / unit
        return Stream(
            job, sender, TransferMonitor(sender.monitor), ceilings, share, 1 / longest, load
        )

    if job.pattern in ("ring", "all-to-all"):
        return [[stream(Sender(job.hosts), rounds[0], len(rounds))]]
    senders = {host: Sender([host]) for host in job.all_hosts}
    return [[stream(senders[send.src], [send], 1) for send in sends] for sends in rounds]


def _merged(job: JobSpec, topology: Topology) -> Stream:
    """As agents report a wide all-to-all: one transfer from each host."""
    carried = topology.spread({(host, ""): 1.0 for host in job.hosts}, job.hosts)
    seconds = {link: size / (topology.capacity[link] * PAYLOAD) for link, size in carried.items()}
    longest, sender = max(seconds.values()), Sender(job.hosts)
    ceilings = {Transfer(job.name, host, EVERYONE): math.inf for host in job.hosts}
    load = tuple((link, time / longest) for link, time in seconds.items())
    share = 1 - 1 / len(job.hosts)
    return Stream(job, sender, TransferMonitor(sender.monitor), ceilings, share, 1 / longest, load)


def share_links(now: float, streams: Sequence[Stream]) -> None:
    """Sets their rates: by class or turn, and within one max-min per socket, under the ceilings."""
    caps = [
        min(1.0, min(s.ceilings.values()) / s.full_rate) if s.takes_grants else 1.0 for s in streams
    ]
    speeds = list(caps)
    if len(streams) > 1 and _overloaded(streams, caps):
        spare = Spare()
        for level in _levels(now, streams):
            loads, own_caps = [streams[i].load for i in level], [caps[i] for i in level]
            weights = [streams[i].job.sockets / streams[i].full_rate for i in level]
            for i, speed in zip(level, by_weight(loads, weights, spare, own_caps), strict=True):
                speeds[i] = speed
    for stream, speed in zip(streams, speeds, strict=True):
        stream.rate = stream.full_rate * speed


def next_class_change_s(now: float, streams: Sequence[Stream]) -> float:
    """How long until a stream moves up a class, if the rates stay as they are."""
    soonest_s = math.inf
    for stream in streams if len(streams) > 1 else ():
        steering, rate, rule = stream.sender.plan
        if steering is Steering.CLASSES and (
            worse := rule.class_of(rank_s := stream.sender.rank_s(now))
        ):
            fall = rule.remaining_weight * stream.rate * stream.per_host / rate + rule.age_weight
            if fall:
                soonest_s = min(soonest_s, (rank_s - rule.bounds_s[worse - 1]) / fall)
    return soonest_s


def _levels(now: float, streams: Sequence[Stream]) -> list[list[int]]:
    """Indexes, in the order in which they are served.

    Jobs that take turns are taken to agree on their order across hosts. Any other shares with the
    first of them, or with the last class.
    """
    ranks: dict[str, float] = {}
    last_class = 0
    for stream in streams:
        last_class = max(last_class, len(stream.sender.plan.rule.bounds_s))
        if stream.sender.plan.steering is Steering.TURNS:
            rank_s = stream.sender.rank_s(now)
            ranks[stream.job.name] = min(rank_s, ranks.get(stream.job.name, rank_s))
    turns = {name: i for i, name in enumerate(sorted(ranks, key=ranks.__getitem__))}
    levels: dict[tuple[int, int], list[int]] = {}
    for i, stream in enumerate(streams):
        steering, _, rule = stream.sender.plan
        marked = steering is Steering.CLASSES
        class_ = rule.class_of(stream.sender.rank_s(now)) if marked else last_class
        levels.setdefault((class_, turns.get(stream.job.name, 0)), []).append(i)
    return [levels[key] for key in sorted(levels)]


def _overloaded(streams: Sequence[Stream], speeds: Sequence[float]) -> bool:
    used: dict[Link, float] = {}
    for stream, speed in zip(streams, speeds, strict=True):
        for link, share in stream.load:
            used[link] = used.get(link, 0.0) + share * speed
    return max(used.values()) > 1 + 1e-9


def ring_load(job: JobSpec, topology: Topology) -> tuple[dict[Link, float], float]:
    """The share of each link that a ring takes when alone, and how long its exchange then lasts."""
    [[stream]] = rounds_of(job, topology)
    return dict(stream.load), job.size * stream.bytes_per_size / stream.full_rate
