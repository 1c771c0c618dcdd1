"""What the scheduler knows of jobs and their transfers.

A job's *speed* is the share that it gets of what it could use alone: at speed 1 its busiest link is
full. Its *load* is the share of each link that it then takes. Rates are bytes of payload a second.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mlcc.model import (
    EVERYONE,
    Demand,
    JobName,
    JobReport,
    Link,
    Plan,
    Progress,
    Topology,
    Traffic,
    Transfer,
)

Load = tuple[tuple[Link, float], ...]

MEMORY_PERIODS = 8
"""A mean period is of about this many."""

JUDGED_S = 0.3
UNUSED = 0.6
"""A transfer that for this long sends less than this share of its grant is limited elsewhere."""

HEADROOM = 1.25
WANTS_MORE = 0.9
"""It is then offered this much more than it used, and is let go once it takes this much of that."""

LIMIT_S = 3.0
"""After this long it gets its whole turn again, in case the cause has passed."""


AWAKE_PERIODS, AWAKE_S = 2, 0.75
"""A job that has been silent for this many periods, and this long besides, contends with nobody.
The time covers the gap between two summaries."""

SIDE_WEIGHT = 0.03
"""Of its job's weight, for uploads and the like: beside an exchange they get a trickle."""

MAX_GRANTED = 256
"""Transfers of a job. Deciding a burst of a wider one would keep all other jobs waiting."""

NOISE = 0.01
"""A summary that differs from the last by less is not worth working out the job's load again."""

LESS = 0.8
"""A host that sends less than this share of what another does is not the job's main one."""


@dataclass(slots=True, eq=False)
class TransferState:
    key: Transfer
    links: tuple[Link, ...]
    demand: Demand
    """The agent's latest."""
    progress: Progress = field(default_factory=lambda: Progress(active=False))
    """That of the demand, but idle while the transfer takes no grants."""
    usual_volume: int = 0
    """Its volume, except that an oversized iteration does not raise it."""
    started_at: float = 0.0
    """When its current or latest iteration began."""
    stopped_at: float = 0.0
    mean_period_s: float = 0.0
    carried: float = 0.0
    """Bytes so far, by the rates that its agent has told."""
    sending: bool = False
    """Unlike `progress.active`, it also holds for a transfer that takes no grants."""
    rate: float = 0.0
    """What it has been allotted."""
    full_rate: float = 0.0
    """What it sends when its job runs at speed 1."""
    line_rate: float = 0.0
    """Its even part of the links that its job's active transfers cross."""
    limit: float = math.inf
    """What it has shown that it can use."""
    ceiling: float = math.inf
    """What its agent has been told."""
    _sent: float = 0.0
    _sent_at: float = 0.0
    _updated_at: float = 0.0
    _usable_rate: float = 0.0  # its rate, less what the rest of its job cannot keep up with
    _usable: float = 0.0  # bytes at that rate since the agent last spoke
    _limited_at: float = 0.0
    _short_s: float = 0.0  # for how long it has sent far less than allotted,
    _short_peak: float = 0.0  # and at what rate at most

    @property
    def sockets(self) -> int:
        return self.demand.sockets

    @property
    def mean_rate(self) -> float:
        if self.usual_volume and self.mean_period_s:
            return self.usual_volume / self.mean_period_s
        return self.progress.rate

    def sent(self, now: float) -> float:
        """Bytes of the current iteration, if it has used its rate since the agent last spoke."""
        return self._sent + self.rate * (now - self._sent_at)

    def volume_in(self, period_s: float) -> float:
        """Its host may have taken a part of the job's iteration, or several, for one."""
        iterations = period_s / self.progress.period_s if self.progress.period_s else 1.0
        return self.usual_volume * (1.0 if 2 / 3 < iterations < 3 / 2 else iterations)

    def allot(self, now: float, rate: float, job_speed: float) -> None:
        self._usable += self._usable_rate * (now - self._sent_at)
        self._sent, self._sent_at = self.sent(now), now
        self.rate, self._usable_rate = rate, job_speed * self.full_rate

    def update(self, now: float, progress: Progress) -> bool:
        """Returns whether its job's load may have changed."""
        before, limit = self.progress, self.limit
        if progress.active and not before.active and not before.sent:
            self.started_at = now
            self.mean_period_s += (progress.period_s - self.mean_period_s) / MEMORY_PERIODS
        elif before.active and not progress.active:
            self.stopped_at = now
        if not (before.volume and progress.volume):
            self.mean_period_s = progress.period_s
        if not (before.active and progress.active and 0 < before.volume <= progress.volume):
            self.usual_volume = progress.volume
        if progress.rate:
            self.carried += progress.rate * (now - self._updated_at)
            self._judge_use(now, progress.rate)
        self.progress = progress
        if not progress.active:
            self.rate = self._usable_rate = 0.0
        self._sent, self._usable = progress.sent, 0.0
        self._sent_at = self._updated_at = now
        return (before.active, before.volume, limit) != (
            progress.active,
            progress.volume,
            self.limit,
        )

    def _judge_use(self, now: float, measured: float) -> None:
        span_s = now - self._updated_at
        usable = self._usable + self._usable_rate * (now - self._sent_at)
        allotted = usable / span_s if span_s > 0 else 0.0
        if measured > self.limit * WANTS_MORE or now - self._limited_at > LIMIT_S:
            self.limit = math.inf
        if allotted < self.full_rate / 4:
            return  # a trickle's few segments say nothing
        if measured >= UNUSED * allotted:
            self._short_s = self._short_peak = 0.0
            return
        self._short_s += span_s
        self._short_peak = max(self._short_peak, measured)
        if self._short_s >= JUDGED_S:
            self.limit, self._limited_at = self._short_peak * HEADROOM, now
            self._short_s = self._short_peak = 0.0


@dataclass(slots=True, eq=False)
class JobState:
    name: JobName
    topology: Topology
    owner: JobName | None = None
    """For a job's uploads or downloads, which are scheduled as jobs of their own, its name."""
    weight: float = 1.0
    reports: dict[str, JobReport] = field(default_factory=dict)
    plans: dict[str, Plan] = field(default_factory=dict)
    """By host, as their agents have been told. A job's parts share them."""
    plain: bool = False
    """It is left to plain TCP, and the others are planned without it."""
    listens: bool = False
    """Though plain, it hears its rivals' claims, so that its hosts can tell when they arrive."""
    awake: bool = True
    woke_at: float = 0.0
    sent_at: float = 0.0
    transfers: dict[Transfer, TransferState] = field(default_factory=dict)
    by_host: dict[str, dict[Transfer, TransferState]] = field(default_factory=dict)
    merged: int = 0
    """Its transfers to EVERYONE."""
    rdma: int = 0
    """Those that are RDMA."""
    is_split: bool = False
    """Some of its hosts are another switch's."""
    active: list[TransferState] = field(default_factory=list)
    load: Load = ()
    """Of the active transfers."""
    claim: Load = ()
    """The most that they may take, which is more than `load` where what was learned is wrong."""
    burst_s: float = 0.0
    """How long the active transfers take at speed 1; 0 unless all of their volumes are known."""
    gap_s: float = 0.0
    """From their end to their next start."""
    alarm: float | None = None
    """When its policy wants to decide again."""
    _main_host: str | None = ""  # empty for none, and None if it must be looked for
    _sending: dict[TransferState, None] = field(default_factory=dict)
    _usual: "Usual | None" = None

    @property
    def takes_grants(self) -> bool:
        is_wide = self.merged or self.is_split or len(self.transfers) > MAX_GRANTED
        return not (is_wide or self.rdma)

    @property
    def sockets(self) -> int:
        """To one peer."""
        return max([1, *(t.sockets // self.peers(t) for t in self.transfers.values())])

    def peers(self, transfer: TransferState) -> int:
        return max(len(self.by_host) - 1, 1) if transfer.key.dst == EVERYONE else 1

    def add(self, transfer: TransferState) -> None:
        key = transfer.key
        self.transfers[key] = self.by_host.setdefault(key.src, {})[key] = transfer
        self.merged += key.dst == EVERYONE
        self.rdma += key.carrier.is_rdma
        self._usual = None

    def remove(self, key: Transfer) -> TransferState:
        transfer = self.transfers.pop(key)
        self.merged -= key.dst == EVERYONE
        self.rdma -= key.carrier.is_rdma
        self._sending.pop(transfer, None)
        self._usual = None
        del self.by_host[key.src][key]
        if not self.by_host[key.src]:
            del self.by_host[key.src]
        return transfer

    def forget_if_idle(self, host: str) -> None:
        if host not in self.by_host:
            self.reports.pop(host, None)
            self.plans.pop(host, None)

    def add_report(self, report: JobReport) -> bool:
        """Returns whether its forecast may have changed."""
        before, self.reports[report.host] = self.reports.get(report.host), report
        if (
            before
            and before.phases is report.phases
            and bool(before.period_s) == bool(report.period_s)
        ):
            return False
        main = self.reports.get(self._main_host or "")
        if main is report:
            self._main_host = None if before and _outranks(before, report) else report.host
        elif (main or self._main_host == "") and _outranks(report, main):
            self._main_host = report.host
        self._usual = None
        return True

    def update(self, now: float, demand: Demand, weight: float) -> bool:
        """Returns whether its load may have changed."""
        self.weight = weight * (SIDE_WEIGHT if self.owner else 1.0)
        transfer, progress = self.transfers[demand.transfer], demand.progress
        if progress.active or transfer.sending:
            self.woke_at = self.woke_at if self.awake else now
            self.sent_at, self.awake = now, True
        transfer.demand, transfer.sending = demand, progress.active
        if demand.summary or self.plain or not self.takes_grants:
            transfer.mean_period_s = progress.period_s
            if progress.active:
                progress = replace(progress, active=False)
        if progress.active:
            self._sending[transfer] = None
        else:
            self._sending.pop(transfer, None)
        before, is_idle = transfer.progress, not (transfer.progress.active or progress.active)
        has_changed = transfer.update(now, progress)
        if is_idle and before.volume and _are_alike(before, progress):
            return False
        self._usual = None
        return has_changed

    def is_recent(self, now: float, time: float) -> bool:
        """Whether `time` is too short ago for the job to have stopped."""
        period_s = max((t.mean_period_s for t in self.transfers.values()), default=0.0)
        return bool(self.active) or now - time <= AWAKE_PERIODS * period_s + AWAKE_S

    @property
    def main_report(self) -> JobReport | None:
        """That of the host which sends most, of those whose phases have settled if any have."""
        if self._main_host != "" and self._main_host not in self.reports:
            main = None
            for _, report in sorted(self.reports.items()):
                main = report if _outranks(report, main) else main
            self._main_host = main.host if main else ""
        return self.reports.get(self._main_host or "")

    @property
    def main_bytes(self) -> float | None:
        """What the host of `main_report` has sent so far; None unless it is sending."""
        own = self.by_host.get(report.host, {}).values() if (report := self.main_report) else ()
        return sum(t.carried for t in own) if any(t.sending for t in own) else None

    def usual_rates(self, capacity: Mapping[Link, float]) -> "Usual":
        """As `_at_full_speed`, for a usual iteration of the transfers that show one."""
        if self._usual is None:
            known = [transfer for transfer in self.transfers.values() if transfer.usual_volume]
            report = self.main_report
            main = [t for t in known if report and t.key.src == report.host] or known
            period_s = max((transfer.progress.period_s for transfer in main), default=0.0)
            rates, load, burst_s = _at_full_speed(known, capacity, period_s or 1.0, self.carried)
            self._usual = dict(zip(known, rates, strict=True)), load, burst_s
        return self._usual

    def full_speed(self, capacity: Mapping[Link, float]) -> tuple[dict[TransferState, float], Load]:
        """Of an iteration, and for hosts that know none yet, of all of their transfers at once."""
        rates, load, _ = self.usual_rates(capacity)
        hosts = (own.values() for own in self.by_host.values())
        unknown = [t for own in hosts if not any(each.usual_volume for each in own) for t in own]
        if not unknown:
            return rates, load
        guesses, guessed, _ = _at_full_speed(unknown, capacity, carried=self.carried)
        return rates | dict(zip(unknown, guesses, strict=True)), tuple(dict(guessed + load).items())

    def carried(self, amounts: Iterable[tuple[TransferState, float]]) -> dict[Link, float]:
        """What each link carries when its transfers carry these bytes, or these rates."""
        if not self.merged:
            return _carried(amounts)
        single, merged = [], dict[tuple[str, str], float]()
        for transfer, amount in amounts:
            if transfer.key.dst == EVERYONE:
                end = transfer.key.src, transfer.key.nics[0]
                merged[end] = merged.get(end, 0.0) + amount
            else:
                single.append((transfer, amount))
        carried = _carried(single)
        for link, amount in self.topology.spread(merged, self.by_host).items():
            carried[link] = carried.get(link, 0.0) + amount
        return carried

    def refresh(self, capacity: Mapping[Link, float]) -> None:
        self._usual = None
        self.active = sorted(self._sending, key=lambda transfer: transfer.key)
        crossings = Counter([link for transfer in self.active for link in transfer.links])
        rates, self.load, self.burst_s = _at_full_speed(self.active, capacity)
        claim = dict.fromkeys(crossings, 0.0)
        for transfer, rate in zip(self.active, rates, strict=True):
            transfer.full_rate = rate
            transfer.line_rate = min([capacity[link] / crossings[link] for link in transfer.links])
            for link in transfer.links:
                claim[link] += max(rate, transfer.line_rate) / capacity[link]
        self.claim = tuple([(link, min(share, 1.0)) for link, share in claim.items()])
        if self.burst_s:
            self.gap_s = min(transfer.progress.gap_s for transfer in self.active)

    def remaining_s(self, now: float) -> float:
        """Of the burst, at speed 1."""
        return max(0.0, *((t.progress.volume - t.sent(now)) / t.full_rate for t in self.active))

    def allot(self, now: float, rates: Sequence[float]) -> None:
        """One rate for each active transfer."""
        pairs = list(zip(self.active, rates, strict=True))
        speed = min([1.0, *[rate / transfer.full_rate for transfer, rate in pairs]])
        for transfer, rate in pairs:
            transfer.allot(now, rate, speed)


Usual = tuple[dict[TransferState, float], Load, float]


def parts_of(jobs: Mapping[JobName, JobState], name: JobName) -> list[JobState]:
    """A job's exchange, uploads and downloads, as far as it has them."""
    return list(filter(None, (jobs.get(name.part(traffic)) for traffic in Traffic)))


def _are_alike(a: Progress, b: Progress) -> bool:
    return math.isclose(a.volume, b.volume, rel_tol=NOISE) and math.isclose(
        a.period_s, b.period_s, rel_tol=NOISE
    )


def _outranks(report: JobReport, main: JobReport | None) -> bool:
    """Hosts that send alike must not take each other's place at every report."""
    if not (report.phases and main and main.phases):
        return bool(report.phases)
    if bool(report.period_s) != bool(main.period_s):
        return bool(report.period_s)
    return LESS * report.phases.volume > main.phases.volume


def _carried(amounts: Iterable[tuple[TransferState, float]]) -> dict[Link, float]:
    carried: dict[Link, float] = {}
    for transfer, amount in amounts:
        for link in transfer.links:
            carried[link] = carried.get(link, 0.0) + amount
    return carried


def _at_full_speed(
    transfers: Iterable[TransferState],
    capacity: Mapping[Link, float],
    period_s: float = 0.0,
    carried: Callable[[Iterable[tuple[TransferState, float]]], dict[Link, float]] = _carried,
) -> tuple[list[float], Load, float]:
    """The rates that end `transfers` together and soonest, their load, and how long they take.

    With `period_s`, each sends what it usually does in that time, and else this iteration's volume.
    Unless all volumes are known the rates are equal, and the time is given as 0.
    """
    transfers = list(transfers)
    volumes = [t.volume_in(period_s) if period_s else t.progress.volume for t in transfers]
    sizes = volumes if (known := all(volumes)) else [1.0] * len(volumes)

    def per_capacity(amounts: Sequence[float]) -> list[tuple[Link, float]]:
        links = carried(zip(transfers, amounts, strict=True)).items()
        return [(link, amount / capacity[link]) for link, amount in links if link in capacity]

    if not (seconds := per_capacity(sizes)):
        return [1.0] * len(transfers), (), 0.0
    longest = max([time for _, time in seconds])
    rates = [size / longest for size in sizes]
    if all(rate <= transfer.limit for transfer, rate in zip(transfers, rates, strict=True)):
        return rates, tuple([(link, time / longest) for link, time in seconds]), longest * known
    rates = [min(rate, transfer.limit) for transfer, rate in zip(transfers, rates, strict=True)]
    burst_s = max(size / rate for size, rate in zip(sizes, rates, strict=True))
    return rates, tuple(per_capacity(rates)), burst_s * known
