"""Measures links from the bursts that cross them.

Bursts that overlap on a link form a *busy period*. Its bytes over its length is a rate that the
link can certainly carry, so:

    a belief is dropped  when the link's busy periods deliver more, until the next rule applies;
    a link is lowered    when all of a host's bursts are slow, and no link on their way is full.

It takes evidence that a link is the cause. The bursts wait in a queue, which loss, a long round
trip and a slow host do not make. The link's rate is the same in each, which chance meetings do not
give. No other traffic is seen on the way. Of the links that fit, the one to blame carries the most.
Rates are of payload.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from statistics import median
from typing import NamedTuple

from mlcc.model import JobName, Link, Span

MIN_BYTES, MIN_PERIOD_S = 1_000_000, 0.005
"""Of a busy period. In a smaller one, buffers and the hosts' clocks would count for too much."""

SLACK_BYTES = 131_072
"""What a shaper lets through at once, beyond its rate."""

SLACK_S = 0.005
"""A busy period may seem shorter by this much: a host's clock is known only by its quickest
message, and a new socket brings along what it sent before it joined its job."""

KEEP_S, KEEP_BURSTS, MAX_BURSTS = 5.0, 4, 512
"""A sender's bursts are kept for this long, but at least and at most this many."""

JUDGED_S, JUDGED_BURSTS = 3.0, 3
"""A sender is judged on its bursts of this long, and on at least this many."""

FULL = 0.8
"""A link that delivers this share of its rate explains why a burst is no faster."""

AGREES = 0.1
"""Rates within this share of each other are the same."""

STEP = 1.025
"""A measure is raised when deliveries pass it by this factor, which is half of the headroom."""

HEADROOM = 1.05
"""A measured link is planned this much faster, so that a rise in its rate shows under grants."""

OBSCURED = 0.05
"""Beside other traffic of this share of its deliveries, a link's own rate does not show."""

DOUBT_S = 4.0
"""Other traffic or a new sender shows within this long. It voids what was lowered meanwhile."""

MAX_COMPARED = 16


class Route(NamedTuple):
    """How a host's bursts of one job load a link."""

    share: float
    exact: bool
    """Every burst has that share. Otherwise it is only their mean."""


class _Verdict(NamedTuple):
    at: float
    since: float
    """The start of the bursts that it rests on."""
    way: tuple[Link, ...]


@dataclass(eq=False)
class _Sender:
    routes: Mapping[Link, Route] = field(default_factory=dict)
    bursts: deque[Span] = field(default_factory=lambda: deque(maxlen=MAX_BURSTS))
    known_until: float = -math.inf


@dataclass
class _Period:
    start: float
    end: float
    size: float = 0.0
    exact_size: float = 0.0
    telling: bool = True
    """All that crossed the link meanwhile is known."""

    @property
    def is_large(self) -> bool:
        return self.size >= MIN_BYTES and self.end - self.start >= MIN_PERIOD_S

    def rate(self, size: float | None = None, slack_s: float = 0.0) -> float:
        size = self.size if size is None else size
        return (size - SLACK_BYTES) / (self.end - self.start + slack_s)


def _high_rate(periods: Sequence[_Period], slack_s: float = 0.0) -> float:
    """The upper quartile, so that no single period decides."""
    return sorted(p.rate(p.exact_size, slack_s) for p in periods)[(len(periods) - 1) * 3 // 4]


class Meter:
    def __init__(self, given: Mapping[Link, float]) -> None:
        """`given` has the first guesses, with infinity where there is none."""
        self.measured: dict[Link, float] = {}
        """Only where it differs from the guess."""
        self.at_least: dict[Link, float] = {}
        """For links that have passed their guess, but have not been seen to limit a burst."""
        self.changed: set[Link] = set()
        """Those whose entry in either has changed. The caller empties it."""
        self.interval_s = 0.0
        """For how long agents may hold back their bursts."""
        self._given = given
        self._senders: dict[JobName, dict[str, _Sender]] = {}  # by job, then host
        self._users: dict[Link, dict[_Sender, JobName]] = {}
        self._fresh: dict[JobName, dict[_Sender, None]] = {}  # by job, the longest waiting first
        self._lowered: dict[Link, _Verdict] = {}
        self._slowed: dict[JobName, None] = {}  # by a queue that no link explained
        self._known_since: dict[Link, float] = {}  # when a sender last came or left

    def planned_rate(self, link: Link) -> float:
        return self.measured[link] * HEADROOM if link in self.measured else self._believed(link)

    def is_sure(self, now: float, link: Link) -> bool:
        return link not in self._lowered or now - self._lowered[link].at >= DOUBT_S

    def has_slow_strangers(self) -> bool:
        """Whether two jobs that share no known link are both held up by some queue."""
        ways = [
            {link for sender in self._senders[job].values() for link in sender.routes}
            for job in islice(self._slowed, MAX_COMPARED)
        ]
        return any(one.isdisjoint(other) for one, other in combinations(ways, 2))

    def bursts(self, job: JobName, host: str) -> list[Span]:
        sender = self._senders.get(job, {}).get(host)
        return list(sender.bursts) if sender else []

    def record(
        self,
        sender_name: tuple[JobName, str],
        routes: Mapping[Link, Route],
        bursts: Sequence[Span],
        known_until: float,
    ) -> None:
        """What a job's host has sent. The burst that began at `known_until` is not among it."""
        job, host = sender_name
        sender = self._senders.setdefault(job, {}).setdefault(host, _Sender())
        if routes.keys() != sender.routes.keys():
            self._detach(known_until, sender)
            sender.bursts.clear()
            for link in routes:
                self._attach(bursts[0].start if bursts else known_until, link, sender, job)
        sender.routes, sender.known_until = routes, known_until
        sender.bursts.extend(bursts)
        oldest = known_until - KEEP_S - self.interval_s
        while len(sender.bursts) > KEEP_BURSTS and sender.bursts[0].end < oldest:
            sender.bursts.popleft()
        self._fresh.setdefault(job, {})[sender] = None

    def forget_job(self, now: float, job: JobName) -> None:
        for sender in self._senders.pop(job, {}).values():
            self._detach(now, sender)
        self._fresh.pop(job, None)
        self._slowed.pop(job, None)

    def forget_link(self, link: Link) -> None:
        for table in (self.measured, self.at_least, self._lowered):
            table.pop(link, None)
        self.changed.add(link)

    def doubt(self, now: float, others: Mapping[Link, float]) -> None:
        """`others` has the rate of traffic whose bursts are not reported."""
        for link, verdict in list(self._lowered.items()):
            most = max(others.get(crossed, 0) for crossed in verdict.way)
            if now - verdict.at < DOUBT_S and most > OBSCURED * self.measured[link]:
                self._void(link)

    def measure(
        self, now: float, others: Mapping[Link, float], jobs: Iterable[JobName], most: int
    ) -> Iterator[None]:
        """By at most that many hosts of each job, in turn. It pauses at yields."""
        fresh = []
        for waiting in filter(None, map(self._fresh.get, jobs)):
            fresh += (chosen := list(islice(waiting, most)))
            for sender in chosen:
                del waiting[sender]
        periods: dict[Link, list[_Period]] = {}
        for sender in fresh:
            links = [link for link in sender.routes if link in self._given]
            for link in links:
                if link not in periods:
                    periods[link] = self._periods(link)
                    self._raise(link, periods[link])
            if links:
                self._lower(now, sender, {link: periods[link] for link in links}, others)
            yield

    def _attach(self, since: float, link: Link, sender: _Sender, job: JobName) -> None:
        """It may have sent before it was heard of, and so slowed others along their whole way."""
        self._users.setdefault(link, {})[sender] = job
        self._known_since[link] = max(since, self._known_since.get(link, since))
        if not self.is_sure(since, link):
            verdict = self._lowered[link]
            for blamed in [other for other, own in self._lowered.items() if own == verdict]:
                self._void(blamed)

    def _detach(self, now: float, sender: _Sender) -> None:
        """Without its bursts, those that it slowed would seem to have been alone."""
        for link in sender.routes:
            del self._users[link][sender]
            self._known_since[link] = max(now, self._known_since[link])
            if not self._users[link]:
                del self._users[link], self._known_since[link]
        sender.routes = {}

    def _void(self, link: Link) -> None:
        rate = self.measured[link]
        self.forget_link(link)
        if rate > self._given[link]:
            self.at_least[link] = rate

    def _believed(self, link: Link) -> float:
        return self.measured.get(link, math.inf if link in self.at_least else self._given[link])

    def _periods(self, link: Link) -> list[_Period]:
        senders, known_since = self._users.get(link, {}), self._known_since.get(link, -math.inf)
        periods: list[_Period] = []
        for span, route in sorted(
            (burst, sender.routes[link]) for sender in senders for burst in sender.bursts
        ):
            if not periods or span.start > periods[-1].end:
                periods.append(_Period(span.start, span.end))
            period = periods[-1]
            period.end = max(period.end, span.end)
            period.size += span.size * route.share
            period.exact_size += span.size * route.share * route.exact
            period.telling &= span.size > 0 and span.start >= known_since
        return periods

    def _raise(self, link: Link, periods: list[_Period]) -> None:
        since = self._lowered[link].since if link in self._lowered else -math.inf
        periods = [p for p in periods if p.is_large and p.start >= since]
        if len(periods) < 2:
            return
        rate, believed = _high_rate(periods), self._believed(link)
        if link in self.at_least:
            self.at_least[link] = max(self.at_least[link], rate)
            self.changed.add(link)
        elif link in self.measured and STEP * believed < rate < believed / FULL:
            self._set(link, rate)
        elif rate > believed * (1 + AGREES):
            self.forget_link(link)
            if _high_rate(periods, SLACK_S) > self._given[link] * (1 + AGREES):
                self.at_least[link] = rate

    def _set(self, link: Link, rate: float) -> None:
        self.at_least.pop(link, None)
        self.measured[link] = rate
        self.changed.add(link)
        if math.isclose(rate, self._given[link], rel_tol=AGREES):
            self.forget_link(link)

    def _lower(
        self,
        now: float,
        sender: _Sender,
        periods: dict[Link, list[_Period]],
        others: Mapping[Link, float],
    ) -> None:
        around = self._periods_around_bursts(sender, periods)
        slow = [
            row
            for span, row in around.items()
            if not span.is_unqueued
            and all(p.rate(p.size + SLACK_BYTES) < FULL * self._believed(n) for n, p in row.items())
            and span.size < FULL * span.seconds * self._even_rate(sender, span, row)
        ]
        if len(slow) < JUDGED_BURSTS:
            return
        usual = {link: median(row[link].rate() for row in slow) for link in periods}
        if any(others.get(link, 0.0) > OBSCURED * usual[link] for link in periods):
            return
        self._slowed[self._users[next(iter(periods))][sender]] = None
        since = min(period.start for period in slow[0].values())
        if len(slow) < 0.75 * len(around) or max(around).end - since < JUDGED_S / 2:
            return
        peaks = {
            link: max(p.rate() for p in own if p.is_large and p.end > since)
            for link, own in periods.items()
        }
        steady = [
            link
            for link, peak in peaks.items()
            if sum(row[link].rate() >= (1 - AGREES) * peak for row in slow) >= 0.75 * len(around)
        ]
        most = max((usual[link] for link in steady), default=0.0)
        suspects = [
            link
            for link in steady
            if usual[link] >= (1 - AGREES) * most and peaks[link] < FULL * self._believed(link)
        ]
        # Of links that the bursts cannot tell apart, those that most jobs share explain the most.
        jobs = {link: len(set(self._users[link].values())) for link in suspects}
        for link in suspects:
            if jobs[link] == max(jobs.values()):
                self._lowered[link] = _Verdict(now, since, tuple(periods))
                self._set(link, peaks[link])

    def _even_rate(self, sender: _Sender, burst: Span, links: Iterable[Link]) -> float:
        """What the burst would get at the believed rates, sharing evenly with those that it met.

        Several links may each have limited a part of it, and so none look full for long.
        """
        rates = []
        for link in links:
            spans = (span for user in self._users[link] for span in user.bursts)
            met_s = sum(max(min(s.end, burst.end) - max(s.start, burst.start), 0) for s in spans)
            senders = met_s / burst.seconds if met_s else 1.0
            rates.append(self._believed(link) / senders / sender.routes[link].share)
        return min(rates)

    def _periods_around_bursts(
        self, sender: _Sender, periods: dict[Link, list[_Period]]
    ) -> dict[Span, dict[Link, _Period]]:
        """For each of its latest bursts that tells of all of its links, their periods."""
        rivals = {rival for link in periods for rival in self._users.get(link, ())}
        # A rival's latest burst is reported only once its next begins.
        oldest = sender.known_until - KEEP_S - self.interval_s
        settled = min((r.known_until for r in rivals if r.known_until > oldest), default=0.0)
        spans = [span for span in sender.bursts if span.size and span.end <= settled]
        recent = sum(span.end > settled - JUDGED_S for span in spans)
        rows = {}
        for span in spans[-max(recent, JUDGED_BURSTS) :]:
            row = {
                link: own[at - 1]
                for link, own in periods.items()
                if (at := bisect_right(own, span.start, key=lambda period: period.start))
            }
            if len(row) == len(periods) and all(p.telling and p.is_large for p in row.values()):
                rows[span] = row
        return rows
