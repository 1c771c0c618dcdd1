"""Adds up the history into what each job, and all, have saved."""

import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlcc.rpc import switch_pb2

MAX_JOBS = 1000
HOUR_S = 3600
DAY_S = 24 * HOUR_S

MANY_JOBS = ""
"""The name of an entry that sums up several jobs. It counts only in the total."""


class Entry(NamedTuple):
    """A stretch of one job beside one set of rivals. Times are seconds of the job."""

    id: str
    user: int
    name: str
    gpus: int
    gpus_assumed: bool
    start: float
    end: float
    """Both in Unix time. The rest is measured on a clock that is never set."""
    used_s: float
    saved_s: float = 0.0
    margin_s: float = 0.0
    measured_s: float = 0.0
    """Steered, with a baseline to compare it with."""
    unmeasured_s: float = 0.0


@dataclass
class _Sum:
    """In GPU time."""

    used: float = 0.0
    saved: float = 0.0
    margin: float = 0.0
    measured: float = 0.0
    unmeasured: float = 0.0
    gpus_assumed: bool = False

    def add(self, entry: Entry, scale: float) -> None:
        """One job's stretches err apart. Rivals are timed in the same baselines, and err alike."""
        margin, apart = entry.margin_s * scale, entry.name != MANY_JOBS
        self.margin = math.hypot(self.margin, margin) if apart else self.margin + margin
        self.used += entry.used_s * scale
        self.saved += entry.saved_s * scale
        self.measured += entry.measured_s * scale
        self.unmeasured += entry.unmeasured_s * scale
        self.gpus_assumed |= bool(entry.gpus_assumed)


def summarise(entries: Iterable[Entry], since: float) -> switch_pb2.Savings:
    """A stretch that began before `since` counts in proportion."""
    jobs: dict[tuple[int, str], _Sum] = {}
    total, first = _Sum(), math.inf
    for entry in entries:
        if entry.end < since:
            continue
        part = 1.0 if entry.start >= since else (entry.end - since) / (entry.end - entry.start)
        scale, first = part * entry.gpus / HOUR_S, min(first, max(entry.start, since))
        jobs.setdefault((entry.user, entry.name), _Sum()).add(entry, scale)
        total.add(entry, scale)
    total.margin = sum(job.margin for job in jobs.values())
    savings = switch_pb2.Savings(since=first if jobs else 0, total=_describe(total))
    jobs.pop((0, MANY_JOBS), None)
    for (user, name), job in sorted(jobs.items(), key=lambda item: -item[1].used)[:MAX_JOBS]:
        savings.jobs.append(_describe(job, user, name))
    return savings


def condense(entries: Iterable[Entry], room: int) -> list[Entry]:
    """Fewer entries with the same totals: one for each job and day. Only `room` of them, those of
    the largest jobs, keep their name, and the rest become one for each day."""
    by_job, used_s = _merge_by_day(entries), defaultdict[tuple[int, str], float](float)
    for entry in by_job:
        used_s[entry.user, entry.name] += entry.used_s
    by_job.sort(key=lambda entry: (-used_s[entry.user, entry.name], entry.name))
    rest = (entry._replace(user=0, name=MANY_JOBS) for entry in by_job[room:])
    return by_job[:room] + _merge_by_day(rest)


def _merge_by_day(entries: Iterable[Entry]) -> list[Entry]:
    groups: dict[tuple[int, str, float, float], list[Entry]] = {}
    for entry in entries:
        key = entry.user, entry.name, entry.start // DAY_S, entry.end // DAY_S
        groups.setdefault(key, []).append(entry)
    return [_merge(group) for group in groups.values()]


def _merge(entries: Sequence[Entry]) -> Entry:
    """As if on one GPU, since theirs may differ."""
    own = _Sum()
    for entry in entries:
        own.add(entry, entry.gpus)
    return entries[0]._replace(
        id=uuid.uuid4().hex,
        gpus=1,
        gpus_assumed=own.gpus_assumed,
        start=min(entry.start for entry in entries),
        end=max(entry.end for entry in entries),
        used_s=own.used,
        saved_s=own.saved,
        margin_s=own.margin,
        measured_s=own.measured,
        unmeasured_s=own.unmeasured,
    )


def _describe(own: _Sum, user: int = 0, name: str = "") -> switch_pb2.Saving:
    low, high = own.saved - own.margin, own.saved + own.margin
    if not own.used or own.unmeasured > own.measured:
        verdict = "NOT_KNOWN_YET"
    else:
        verdict = "SAVED" if low > 0 else "LOST" if high < 0 else "NOTHING"

    def percent(saved: float) -> float:
        return 100 * saved / max(own.used + saved, own.used / 10) if own.used else 0.0

    return switch_pb2.Saving(
        name=name,
        user=user,
        verdict=verdict,
        gpu_hours=switch_pb2.Interval(value=own.saved, low=low, high=high),
        percent=switch_pb2.Interval(value=percent(own.saved), low=percent(low), high=percent(high)),
        used_gpu_hours=own.used,
        unmeasured_gpu_hours=own.unmeasured,
        gpus_assumed=own.gpus_assumed,
    )
