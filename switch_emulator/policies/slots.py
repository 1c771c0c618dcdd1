"""The published MLCC rule (Zhao and Wu, IEEE TNSM 2024): flows book the cheapest time slots.

    price of a slot = the load already booked in it on the flow's links

When its iteration starts, a flow books its volume times a headroom into the cheapest of the next K
slots, earliest first, up to its bottleneck rate in each. At every slot the unsent rest is booked
again. A flow sends at the rate that it has booked in the current slot.
"""

import argparse
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from mlcc.config import argument
from mlcc.model import JobName, Link, parse_count, parse_duration
from switch_emulator.scheduler import (
    EPSILON,
    Capacity,
    JobState,
    Policy,
    Rates,
    TransferState,
    by_weight,
    with_trickles,
)

MAX_SLOTS = 1000


@dataclass
class _Booking:
    slot: int
    iteration: float
    """When the iteration that it is for began."""
    rates: list[float]
    """In `slot` and those after it."""


@dataclass
class _Flow:
    booking: _Booking | None = None
    measured: deque[tuple[int, float]] = field(default_factory=deque)


@dataclass
class Slots(Policy):
    slot_s: float = 0.08
    ahead: int = 10
    headroom: float = 1.6
    measured_slots: int | None = None
    """The bottleneck rate is the highest measured over this many slots, or else the line rate."""
    _flows: dict[JobName, dict[TransferState, _Flow]] = field(default_factory=dict)

    holds_idle_links = True

    def allocate(self, now: float, jobs: Sequence[JobState], links: Capacity) -> Rates:
        slot = self._slot(now)
        flows = {t: self._flow(job, t) for job in jobs for t in job.active if t.progress.volume}
        loads = {link: [0.0] * self.ahead for link in links}
        stale = {
            t
            for t, flow in flows.items()
            if not flow.booking
            or (flow.booking.slot, flow.booking.iteration) != (slot, t.started_at)
        }
        rates: Rates = {}
        for transfer in sorted(flows, key=lambda t: (t in stale, t.started_at, t.key)):
            flow = flows[transfer]
            self._measure(flow, slot, transfer.progress.rate)
            if transfer in stale or flow.booking is None:
                booked = self._book(now, transfer, self._peak(flow, transfer, links), loads)
                flow.booking = _Booking(slot, transfer.started_at, booked)
            for link in transfer.links:
                loads[link] = [a + b for a, b in zip(loads[link], flow.booking.rates, strict=True)]
            rates[transfer] = flow.booking.rates[0]
        for job in jobs:
            _keep_level([transfer for transfer in job.active if transfer in rates], rates)
        return _within_links(jobs, rates, links)

    def next_decision(self, now: float, jobs: Sequence[JobState]) -> float:
        return (self._slot(now) + 1) * self.slot_s

    def forget(self, job: JobState) -> None:
        self._flows.pop(job.name, None)

    def _slot(self, now: float) -> int:
        return math.floor(now / self.slot_s + 1e-6)

    def _flow(self, job: JobState, transfer: TransferState) -> _Flow:
        flows = self._flows.setdefault(job.name, {})
        if transfer not in flows:
            flows = {t: flow for t, flow in flows.items() if job.transfers.get(t.key) is t}
            self._flows[job.name] = flows
            flows[transfer] = _Flow()
        return flows[transfer]

    def _measure(self, flow: _Flow, slot: int, rate: float) -> None:
        if self.measured_slots is None:
            return
        if rate:
            flow.measured.append((slot, rate))
        while flow.measured and flow.measured[0][0] <= slot - self.measured_slots:
            flow.measured.popleft()

    def _peak(self, flow: _Flow, transfer: TransferState, links: Capacity) -> float:
        line_rate = min(links[link] for link in transfer.links)
        # A rate measured under a ceiling tells nothing of the bottleneck.
        if transfer.ceiling < math.inf:
            flow.measured.clear()
        return min(line_rate, max((rate for _, rate in flow.measured), default=line_rate))

    def _book(
        self, now: float, transfer: TransferState, peak: float, loads: dict[Link, list[float]]
    ) -> list[float]:
        volume = transfer.progress.volume
        unsent = max(volume * self.headroom - transfer.sent(now), 0.05 * volume)
        prices = [sum(slot) for slot in zip(*(loads[link] for link in transfer.links), strict=True)]
        rates = [0.0] * self.ahead
        for k in sorted(range(self.ahead), key=prices.__getitem__):
            length_s = self.slot_s if k else self.next_decision(now, ()) - now
            rates[k] = min(peak, unsent / length_s)
            unsent -= rates[k] * length_s
            if unsent < 1:
                break
        return rates


def _keep_level(transfers: list[TransferState], rates: Rates) -> None:
    """What a host sends waits on what it receives, so no flow is slower than one that it feeds."""
    for _ in transfers:
        leaving: dict[str, float] = {}
        for t in transfers:
            leaving[t.key.src] = max(leaving.get(t.key.src, 0.0), rates[t] / t.progress.volume)
        raised = {t: leaving.get(t.key.dst, 0.0) * t.progress.volume for t in transfers}
        raised = {t: rate for t, rate in raised.items() if rate > rates[t] * (1 + EPSILON)}
        if not raised:
            return
        rates.update(raised)


def _within_links(jobs: Sequence[JobState], booked: Rates, links: Capacity) -> Rates:
    """Bookings may exceed a link, and flows not yet learned have none. They share it max-min."""
    transfers = [transfer for job in jobs for transfer in job.active]
    peaks = [min(links[link] for link in t.links) for t in transfers]
    loads = [
        tuple((link, peak / links[link]) for link in t.links)
        for t, peak in zip(transfers, peaks, strict=True)
    ]
    caps = [min(booked.get(t, peak) / peak, 1.0) for t, peak in zip(transfers, peaks, strict=True)]
    speeds = with_trickles(loads, by_weight(loads, [1.0] * len(loads), {}, caps))
    return {t: peak * speed for t, peak, speed in zip(transfers, peaks, speeds, strict=True)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the slots policy")
    group.add_argument(
        "--slot",
        type=argument(_parse_slot),
        default="80ms",
        metavar="TIME",
        help="the length of a slot (default: %(default)s)",
    )
    group.add_argument(
        "--slots-ahead",
        type=argument(_parse_slots),
        default=Slots.ahead,
        metavar="K",
        help="how many slots are planned (default: %(default)s)",
    )
    group.add_argument(
        "--headroom",
        type=argument(_parse_headroom),
        default=Slots.headroom,
        metavar="FACTOR",
        help="how many times its volume a flow books (default: %(default)s)",
    )
    group.add_argument(
        "--measured-rate",
        type=argument(_parse_slots),
        nargs="?",
        const=5,
        metavar="SLOTS",
        help="book at the highest rate of the last SLOTS slots (%(const)s), not at the line rate",
    )


def from_arguments(args: argparse.Namespace) -> Slots:
    return Slots(args.slot, args.slots_ahead, args.headroom, args.measured_rate)


def _parse_slot(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.001:
        raise ValueError(f"{text!r} must be 1ms or more")
    return seconds


def _parse_slots(text: str) -> int:
    if (count := parse_count(text)) > MAX_SLOTS:
        raise ValueError(f"{text!r} must be at most {MAX_SLOTS}")
    return count


def _parse_headroom(text: str) -> float:
    if not 1 <= float(text) <= 100:
        raise ValueError(f"{text!r} must be from 1 to 100")
    return float(text)
