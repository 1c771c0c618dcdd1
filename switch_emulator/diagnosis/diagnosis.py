"""Follows one job: its slowdown, and the suspects that last long enough to become findings.

A job is compared with the fastest window that it has had. What it loses counts only as far as the
network or one host can account for it. The rest is a change in its own work, which then becomes the
measure. Where even the fastest window was held up, the loss is what the suspects are seen to cost.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median, median_high

from switch_emulator.diagnosis.evidence import Cause, Evidence, Suspect, Window
from switch_emulator.diagnosis.hosts import hang, straggler
from switch_emulator.diagnosis.links import network_suspects
from switch_emulator.diagnosis.uses import RecentUses

MIN_COST, MIN_UNKNOWN_COST = 0.09, 0.2
"""Of a finding. One that stands is kept down to half of this."""
HELD_UP = 0.04
"""A window that loses less shows what the job can do."""
KNOCK_ON = 2.5
"""A job can lose this many times what one host is seen to, since hosts wait for each other."""
MAX_LOST = 0.999


@dataclass(eq=False)
class Finding:
    suspect: Suspect
    """The latest."""
    since: float
    first_end: float
    """Of the first window that showed it. It stands once a window that begins later does too."""
    seen_at: float
    stands: bool = False
    until: float | None = None
    cost: float = 0.0
    """The mean, while it has stood."""
    _count: int = 0

    def confirm(self, suspect: Suspect, start: float, end: float) -> None:
        self.suspect, self.seen_at = suspect, end
        self.stands |= start >= self.first_end
        self._count += self.stands
        self.cost += (suspect.cost - self.cost) / max(self._count, 1)


class Diagnosis:
    def __init__(self) -> None:
        self.period_s = self.slowdown = 0.0
        """Both are 0 while they are not known."""
        self._findings: dict[tuple[Cause, str, str], Finding] = {}
        self._best: Mapping[str, Window] = {}
        self._best_lost = 0.0
        self._changed_at = math.inf
        """The end of the first window that was slower for reasons of the job's own."""
        self._longest_stall_s = self._stall_s = 0.0
        self._uses = RecentUses()

    @property
    def findings(self) -> list[Finding]:
        """That stand now, the most costly first."""
        standing = (finding for finding in self._findings.values() if finding.stands)
        return sorted(standing, key=lambda finding: -finding.cost)

    def examine(self, now: float, evidence: Evidence) -> None:
        """A finding that ends gets its `until`."""
        windows = evidence.windows
        if not windows:
            return
        evidence = evidence._replace(uses=self._uses.during(now, evidence))
        # A host may take a part of the iteration for the whole.
        self.period_s = median_high(w.seconds / w.iterations for w in windows.values())
        if evidence.stalls.keys() >= windows.keys():
            self._examine_stall(now, evidence)
            return
        if evidence.stalls:
            return  # some hosts' windows are older than others'
        self._longest_stall_s = max(self._longest_stall_s, self._stall_s)
        self._stall_s = 0.0
        start = min(window.end - window.seconds for window in windows.values())
        end = max(window.end for window in windows.values())
        lost, suspects = self._judge(evidence, start, end)
        self.slowdown = 1 / (1 - lost)
        self._note([s for s in suspects if self._is_worth_telling(s)], start, end)
        for key in [key for key, finding in self._findings.items() if finding.suspect.cost == 1]:
            self._findings.pop(key).until = now

    def close(self, now: float) -> None:
        while self._findings:
            self._findings.popitem()[1].until = now

    def _examine_stall(self, now: float, evidence: Evidence) -> None:
        stalls = {host: evidence.stalls[host] for host in evidence.windows}
        since = max(stall.since for stall in stalls.values())
        if any(stall.is_working for stall in stalls.values()):
            self._stall_s = now - since
        suspect = hang(now, evidence._replace(stalls=stalls), self.period_s, self._longest_stall_s)
        self.slowdown = 0.0
        if suspect:
            if suspect.key not in self._findings:
                self.close(since)
                self._findings[suspect.key] = Finding(suspect, since, since, now)
            self._findings[suspect.key].confirm(suspect, now, now)

    def _judge(self, evidence: Evidence, start: float, end: float) -> tuple[float, list[Suspect]]:
        """The share of its time that the job loses, and the suspects with their parts of that."""
        windows, best = evidence.windows, self._best
        is_new = not windows.keys() <= best.keys()
        shown = 0.0 if is_new else 1 - median(best[h].cost_s / w.cost_s for h, w in windows.items())
        if shown <= 0 or start >= self._changed_at:
            self._best, self._changed_at = windows, math.inf
            suspects = _suspects(evidence, {}, is_proven=False)
            self._best_lost = min(sum(suspect.cost for suspect in suspects), MAX_LOST)
            return self._best_lost, suspects

        is_proven = self._best_lost < HELD_UP
        suspects = _suspects(evidence, best, is_proven)
        explained = sum(suspect.cost for suspect in suspects)
        if is_proven:
            lost = min(shown, KNOCK_ON * explained)
        else:
            lost = min(1 - (1 - shown) * (1 - self._best_lost), explained, MAX_LOST)
        has_changed = shown > HELD_UP and (lost < shown / 4 or not is_proven)
        has_changed &= not any(s.cause is Cause.STRAGGLER for s in suspects)
        self._changed_at = min(self._changed_at, end) if has_changed else math.inf
        return lost, [s._replace(cost=lost * s.cost / explained) for s in suspects if s.cost]

    def _is_worth_telling(self, suspect: Suspect) -> bool:
        if suspect.cause is Cause.OTHER_TRAFFIC and not suspect.link:
            return False  # it is the job's own
        least = MIN_UNKNOWN_COST if suspect.cause is Cause.UNKNOWN else MIN_COST
        known = self._findings.get(suspect.key)
        return suspect.cost >= (least / 2 if known and known.stands else least)

    def _note(self, suspects: list[Suspect], start: float, end: float) -> None:
        for suspect in suspects:
            if suspect.key not in self._findings:
                # A window in which a fault began may have misplaced it, or taken it for another.
                earlier = [
                    (finding.since, finding.first_end)
                    for finding in self._findings.values()
                    if not finding.stands and _are_akin(finding.suspect, suspect)
                ]
                since, first_end = min(earlier, default=((start + end) / 2, end))
                self._findings[suspect.key] = Finding(suspect, since, first_end, end)
            self._findings[suspect.key].confirm(suspect, start, end)
        for key, finding in list(self._findings.items()):
            if finding.seen_at < (start if finding.stands else (start + 2 * end) / 3):
                self._findings.pop(key).until = max(
                    finding.since, finding.seen_at - (end - start) / 2
                )


def _are_akin(one: Suspect, other: Suspect) -> bool:
    return Cause.STRAGGLER not in (one.cause, other.cause)


def _suspects(evidence: Evidence, best: Mapping[str, Window], is_proven: bool) -> list[Suspect]:
    """A straggler keeps its peers from delivering, and a bad link makes some hosts wait longer."""
    network = network_suspects(evidence, best if is_proven else {})
    if not (late := straggler(evidence, best, is_proven)):
        return network
    known = [suspect for suspect in network if suspect.cause is not Cause.UNKNOWN]
    is_lossy = any(suspect.cause is Cause.LOSS for suspect in known)
    if is_lossy or sum(suspect.cost for suspect in known) > late.cost:
        return network
    return [late, *known]
