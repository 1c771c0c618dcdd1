"""Follows one job on one host: its phases, and where in them it is. It has no I/O and no clock.

A *position* is the datapath's count of the job's acknowledged bytes.
"""

import math
from bisect import bisect_left
from collections import deque
from itertools import accumulate
from statistics import fmean, median_low

from ccp_agent.progress.iterations import (
    COMPUTE_S,
    LONGER,
    PROOF,
    RECENT,
    STRONG,
    TOLERANCE,
    Candidate,
    History,
    find_iteration,
    is_erratic,
    is_proven,
    marked_iteration,
    phases_of,
)
from ccp_agent.progress.shares import Shares
from ccp_agent.progress.spans import Spans
from mlcc.model import MAX_BURSTS, MIN_GRANTED_BURST_S, SPREAD, Phases, Span, Steering

MIN_BURST = 16_384
"""Fewer bytes are a control message, and count as part of the silence around them."""

MAX_HISTORY = 4 * MAX_BURSTS + 8
"""Bursts. It holds the three whole iterations that prove the longest that can be learned."""

SEARCH_S, SEARCH_S_PER_BURST = 0.0015, 0.000004
SEARCH_SHARE, EXPECTED_SHARE, MAX_CREDIT_S = 0.015, 0.005, 0.05
"""What a search takes of the CPU, and for each burst of the history. Searches get this share of the
time, or the lower one while settled phases hold, and may save up enough for the longest."""

SETTLED_S = 2.0
"""Phases that have held for this long are believed. Few jobs repeat a part for longer."""

REPORT_S = 0.5
"""How often the switch hears a job's period. New phases are sent at once."""

PERIODS = 16
"""That the period is a mean of. Sizes that vary make single ones differ by a tenth."""

OVERRUN = 1.25
"""This far past the volume, the iteration is not a usual one."""

REMEMBERED = 4
"""Sizes of such iterations, like MARINA's full rounds. The next one is expected to match one."""

QUEUED = 0.85
"""A burst that met a queue for this share of its time was limited by a link."""

ENDLESS_S = 3.0
"""A job with no period that has sent for this long without a pause may be only an upload."""

ERRATIC_SEARCHES = 8
"""Once this many more searches have found no rhythm than one, a rhythm is taken for chance."""


class JobMonitor:
    def __init__(self) -> None:
        self.phases: Phases | None = None
        """From a hook's marks, or else `learned`."""
        self.learned: Phases | None = None
        """From the traffic alone."""
        self.volume = 0
        self.period_s = 0.0
        """The mean of recent iterations, without pauses."""
        self.burst_start = -math.inf
        self.spans = Spans()
        self.shares = Shares()
        self._last_burst_s = math.inf
        self._history = History()
        self._marks: list[int] = []
        self._marked, self._hook_volume = False, 0
        self._credit_s = 0.0
        self._found_at = 0  # the position at which `learned` was last confirmed
        self._proven = False
        self._erratic = 0
        self._held_since = self._searched_at = 0.0
        self._periods_s: dict[int, float] = {}  # by the position of the iteration's end
        self._overruns: deque[int] = deque(maxlen=REMEMBERED)
        self._phase = self._phase_start = self._iteration_start = 0
        self._reported = -math.inf, self.burst_start, 0

    @property
    def settled(self) -> bool:
        """Whether the phases are the job's iteration, and no mere part of it."""
        return self._proven and self.burst_start - self._held_since >= SETTLED_S

    def is_endless(self, sending_at: float) -> bool:
        return not self.phases and ENDLESS_S < sending_at - self.burst_start < math.inf

    def has_missed_silences(self, now: float) -> bool:
        """Under contention, a socket of the exchange can stay busy for most of an iteration."""
        return now - self.burst_start > (2 * self.period_s if self.settled else ENDLESS_S)

    def takes_grants(self, steering: Steering, sending_at: float) -> bool:
        """Without a plan, only long bursts do. Shared by two jobs, one takes twice its time."""
        if steering is not Steering.UNPLANNED:
            return steering is Steering.GRANTS
        return max(self._last_burst_s, sending_at - self.burst_start) >= 2 * MIN_GRANTED_BURST_S

    def mark(self, hook_volume: int) -> None:
        """A hook says that the next burst begins an iteration. A new volume voids earlier marks."""
        if hook_volume != self._hook_volume:
            self._hook_volume = hook_volume
            self._marks.clear()
        self._marked = True

    def start_burst(
        self,
        now: float,
        silence_s: float,
        position: int,
        queued_s: float = math.inf,
    ) -> None:
        """`queued_s` is of the last burst."""
        history, previous_start = self._history, self.burst_start
        if not history.positions:
            silence_s, self._iteration_start = math.inf, position
        elif position - history.positions[-1] < MIN_BURST:
            history.silences_s[-1] += now - previous_start
            self.burst_start = now
            return
        else:
            self._last_burst_s = now - silence_s - previous_start
            # A job's first burst is timed only from when its sockets are found.
            size = position - history.positions[-1] if history.silences_s[-1] < math.inf else 0
            seconds = max(self._last_burst_s, 0.0)
            self.spans.add_burst(
                Span(previous_start, seconds, size, 0, queued_s < QUEUED * seconds)
            )
        self.burst_start = now
        history.starts.append(now)
        history.positions.append(position)
        history.silences_s.append(silence_s)
        if marked := self._marked:
            self._marks = [*self._marks[-RECENT:], len(history.positions) - 1]
            self._marked = False

        iteration_start = self._iteration_start
        expected = self._advance(position, silence_s)
        share = EXPECTED_SHARE if expected and self.settled else SEARCH_SHARE
        self._credit_s = min(self._credit_s + (now - previous_start) * share, MAX_CREDIT_S)
        cost_s = SEARCH_S + SEARCH_S_PER_BURST * len(history.positions)
        due = not expected or now - self._searched_at >= REPORT_S or not self._proven
        if marked or (due and self._credit_s >= cost_s):
            self._credit_s, self._searched_at = max(self._credit_s - cost_s, 0), now
            self._search(now)
        self._follow_iteration(iteration_start)

    def take_report(self, now: float) -> tuple[Phases | None, float] | None:
        """The phases and the settled period, if it is time to tell the switch."""
        at, burst_start, volume = self._reported
        has_changed = volume != self.volume or self.spans.are_awaited
        if burst_start == self.burst_start or (now - at < REPORT_S and not has_changed):
            return None
        self._reported = now, self.burst_start, self.volume
        return self.phases, self.period_s if self.settled else 0.0

    def sent(self, position: int) -> int:
        """Of the current iteration."""
        return max(0, position - self._iteration_start)

    def expected_volume(self, position: int) -> int:
        """Of the current iteration; 0 if it has outgrown all that are known, and has no period."""
        sent, slack = (
            self.sent(position),
            OVERRUN + SPREAD * bool(self.phases and self.phases.varies),
        )
        return next((v for v in [self.volume, *sorted(self._overruns)] if sent <= v * slack), 0)

    def forecast(self, count: int, whole_iteration: bool) -> tuple[int, list[tuple[int, int, int]]]:
        """Where the current burst began, and the least, usual and goal bytes of `count` from it."""
        if self.phases is None:
            return self._history.positions[-1] if self._history.positions else 0, []
        sizes, least = self.phases.sizes, _least_share(self.phases)
        goals = list(accumulate(reversed(sizes)))[::-1] if whole_iteration else sizes
        indexes = [(self._phase + i) % len(sizes) for i in range(count)]
        return self._phase_start, [(int(sizes[i] * least), sizes[i], goals[i]) for i in indexes]

    def _advance(self, position: int, silence_s: float) -> bool:
        """Moves on to the phase that starts at `position`. Returns whether that was as expected.

        kernel/ccp/forecast.h steps through a forecast in the same way.
        """
        if self.phases is None:
            self._iteration_start = position
            return False
        sizes, silences_s, least = (
            self.phases.sizes,
            self.phases.silences_s,
            _least_share(self.phases),
        )
        before, sent = self._phase, position - self._phase_start
        while self._phase < len(sizes) and sent >= sizes[self._phase] * least:
            usual, following = sizes[self._phase], sizes[(self._phase + 1) % len(sizes)]
            self._phase_start += sent if sent < usual + following * least else usual
            self._phase, sent = self._phase + 1, position - self._phase_start
        usual_s = silences_s[self._phase % len(sizes)]
        expected = self._phase == before + 1 and not sent and 1 / 2 < silence_s / usual_s < LONGER
        if self._phase == len(sizes) or (not expected and self._is_the_gap(silence_s)):
            self._phase, self._phase_start, self._iteration_start = 0, position, position
        return expected

    def _is_the_gap(self, silence_s: float) -> bool:
        """Whether only the silence between two iterations is that long."""
        assert self.phases
        gap_s, *others_s = self.phases.silences_s
        return silence_s * LONGER >= gap_s >= max(others_s, default=0.0) * LONGER**2

    def _follow_iteration(self, earlier_start: int) -> None:
        if self.phases is None or not (last_volume := self._iteration_start - earlier_start):
            return
        if last_volume > self.volume * OVERRUN and not self.phases.varies:
            self._overruns.append(last_volume)
        elif (
            self._proven
            and math.isclose(last_volume, self.volume, rel_tol=TOLERANCE)
            and not self.phases.varies
        ):
            self._time_iteration(earlier_start)
        self.shares.start_iteration(self.burst_start, self._iteration_start, self.period_s)

    def _time_iteration(self, start: int) -> None:
        """Searches alone would miss most of a fast job's."""
        positions, starts = self._history.positions, self._history.starts
        first = bisect_left(positions, start)
        if positions[first : first + 1] == [start] and positions[-1] == self._iteration_start:
            self.spans.add_iterations([(starts[first], starts[-1], positions[-1] - start)])

    def _search(self, now: float) -> None:
        history = self._history
        position, found = history.positions[-1], find_iteration(history)
        known = self.learned.volume if self.learned else 0
        overdue = position - self._found_at > (STRONG if self._proven else PROOF) * known
        if found and not overdue and _is_weaker(found, self.learned, self._proven):
            found = None
        if found and self._has_no_rhythm(found):
            found = None
        if found and self.learned and self.learned.varies and len(found.pieces) <= STRONG:
            # Sizes that vary are equal by chance now and then.
            found = found._replace(
                varies=found.varies or math.isclose(found.volume, known, rel_tol=SPREAD)
            )
        if found:
            self.learned, self._found_at = phases_of(history, found), position
        elif overdue:
            self.learned = None
        marked = marked_iteration(history, self._marks)
        if marked and position - history.positions[self._marks[-1]] < marked.volume * (
            1 - TOLERANCE
        ):
            self._adopt(now, phases_of(history, marked), marked, self._marks[-1])
        elif found:
            self._adopt(now, self.learned, found, found.pieces[-1].end)
        elif self.learned is None:
            self.phases, self.volume, self.period_s, self._proven = None, 0, 0.0, False
        self._forget_old_bursts(found)

    def _has_no_rhythm(self, found: Candidate) -> bool:
        is_so = is_erratic(self._history, found)
        if not is_so and found.bursts >= RECENT and len(found.pieces) > 1 and not found.varies:
            return False  # it was a part of this that had none
        self._erratic = min(max(self._erratic + (1 if is_so else -1), 0), 3 * ERRATIC_SEARCHES)
        return is_so or self._erratic > ERRATIC_SEARCHES

    def _adopt(self, now: float, phases: Phases | None, found: Candidate, first_burst: int) -> None:
        history = self._history
        if not math.isclose(found.volume, self.volume, rel_tol=SPREAD if found.varies else 0.1):
            self._held_since = now
            self._periods_s.clear()
            self.spans.restart_samples()
            self._overruns.clear()
        self.phases, self.volume = phases, phases.volume if phases else 0
        self._proven = is_proven(history, found)
        self._measure_period(found)
        self._phase, self._phase_start = 0, history.positions[first_burst]
        self._iteration_start = self._phase_start
        for i in range(first_burst + 1, len(history.positions)):
            self._advance(history.positions[i], history.silences_s[i])

    def _measure_period(self, found: Candidate) -> None:
        starts, positions = self._history.starts, self._history.positions
        whole = [p for p in found.pieces if self._history.silences_s[p.start] < math.inf]
        self.spans.add_iterations((starts[p.start], starts[p.end], p.volume) for p in whole)
        self._periods_s |= {positions[p.end]: starts[p.end] - starts[p.start] for p in found.pieces}
        self._periods_s = dict(sorted(self._periods_s.items())[-PERIODS:])
        periods_s = list(self._periods_s.values())
        usual_s = median_low(periods_s[-2 * PROOF + 1 :])
        self.period_s = fmean(s for s in periods_s if 2 / 3 < s / usual_s < 3 / 2)

    def _forget_old_bursts(self, found: Candidate | None) -> None:
        """Only short silences can turn out to be part of a longer iteration."""
        count = MAX_HISTORY
        if found and len(found.pieces) >= PROOF and self.learned:
            final = self.learned.silences_s[0] >= COMPUTE_S
            count = min(count, 2 * (RECENT + 2) * len(self.learned.sizes)) if final else count
        dropped = self._history.keep_last(count)
        self._marks = [mark - dropped for mark in self._marks if mark >= dropped]


def _is_weaker(found: Candidate, known: Phases | None, proven: bool) -> bool:
    """Stalls can hide a long iteration for a while. Its bursts, or a run of several, then show."""
    if known is None:
        return False
    gap_s, *others_s = known.silences_s
    if len(found.pieces) < PROOF and found.volume > known.volume * OVERRUN:
        return gap_s >= COMPUTE_S or (proven and len(known.sizes) >= PROOF)
    is_part = found.bursts * 2 < len(known.sizes) and found.volume * 2 < known.volume
    return is_part and (proven or gap_s > LONGER * max(others_s))


def _least_share(phases: Phases) -> float:
    """Of a burst's usual size. That size is a median of a few, so sizes that vary get more room."""
    return 1 - 1.5 * SPREAD if phases.varies else 1 - TOLERANCE
