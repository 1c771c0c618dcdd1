"""Finds the host that a job waits for.

A host that is late pauses once, for its computation and its delay. Its peers write when their own
computation ends, and so break that time in two. So the straggler has the longest pauses, even where
all hosts' bulk data starts at the same moment.
"""

import math
from collections.abc import Mapping
from statistics import median

from switch_emulator.diagnosis.evidence import Cause, Evidence, Stall, Suspect, Window
from switch_emulator.diagnosis.links import locate, on_links

LONGER, LONGER_FROM_THE_START = 1.1, 1.25
"""A straggler's pauses are longer than its peers' by this factor: against what each had when the
job ran best, and as they are."""
WORK_GROWS, LONGER_AS_WORK_GROWS = 1.7, 1.6
"""Once its peers' have grown this much, as after an evaluation, it takes this factor."""

OTHER_WORK = 0.1
"""Peers that pause for less than this share of a host's time have another part in the job."""

ALIKE = 0.15
"""Hosts whose bytes differ by less than this share do the same work."""
AS_LONG = 0.93
"""Hosts that pause for this share of what the one that pauses most does may be the straggler."""
NEVER_WAITS = 0.8
"""Of the time in which it does not send, a host that nothing holds up pauses for this share."""
HANG_S, HANG_PERIODS, IDLE_S, WORKING_S = 10.0, 3, 60.0, 300.0
"""A job hangs once it has stood still for this long, and this many periods. It gets the third if no
host is clearly to blame, and the last if that host is at work, as on an evaluation."""
USUAL_STALLS = 1.5
"""It also gets this many times the longest stall that it has come back from while at work."""


def straggler(evidence: Evidence, best: Mapping[str, Window], is_proven: bool) -> Suspect | None:
    """`best` are the job's fastest windows. If `is_proven`, no host was late in them."""
    windows = evidence.windows
    if len(windows) < 2:
        return None
    # A download is taken in like a peer's data, and hides its host's pauses.
    has_download = any(use.is_own for use in evidence.uses)
    suspect = None if is_proven or has_download else _against_its_peers(windows)
    return suspect or _against_its_best(windows, best)


def hang(now: float, evidence: Evidence, period_s: float, usual_s: float) -> Suspect | None:
    """For a job that stands still on all hosts. `usual_s` is its longest stall so far."""
    stalls, windows = evidence.stalls, evidence.windows
    still_s = now - max(stall.since for stall in stalls.values())
    if still_s < max(HANG_S, HANG_PERIODS * period_s):
        return None
    suspect = Suspect(Cause.HANG, 1.0, seen=still_s)
    if not (culprits := [host for host, stall in stalls.items() if stall.is_stopped]):
        flows = [(f, stalls[h].undelivered) for h, w in windows.items() for f in w.flows]
        if lost := [flow for flow, peers in flows if flow.peer in peers]:
            return on_links(Suspect(Cause.LOSS, 1.0, seen=1.0), locate(lost, []))
        culprits = _silent_first(stalls, windows)
        is_clear = any(
            stalls[h].has_unread or stalls[h].unanswered_s > windows[h].pause_s / 2
            for h in culprits
        )
        is_working = any(stalls[host].is_working for host in culprits or stalls)
        patience_s = WORKING_S if is_working else 0.0 if is_clear else IDLE_S
        if still_s < max(patience_s, USUAL_STALLS * usual_s * is_working):
            return None
    if not culprits or len(culprits) == len(stalls):
        return suspect
    first = stalls[culprits[0]]
    return suspect._replace(
        host=culprits[0],
        process=first.process,
        alternatives=tuple(culprits[1:4]),
        expected=float(first.is_stopped),
    )


def _silent_first(stalls: Mapping[str, Stall], windows: Mapping[str, Window]) -> list[str]:
    """Of the hosts that owe their peers an answer. Those that wait for one in turn stop later."""
    most_s = max(stall.unanswered_s for stall in stalls.values())
    owing = {
        host: stall.since
        for host, stall in stalls.items()
        if stall.unanswered_s
        > max(most_s / 2, 0 if stall.has_unread else windows[host].pause_s / 4)
    }
    first = min(owing.values(), default=0.0)
    return [
        h
        for h in sorted(owing, key=owing.__getitem__)
        if owing[h] - first <= windows[h].pause_s / 2
    ]


def _against_its_best(windows: Mapping[str, Window], best: Mapping[str, Window]) -> Suspect | None:
    growth = {
        host: window.pause_s / best[host].pause_s
        for host, window in windows.items()
        if host in best and best[host].paused > 0.1
    }
    if len(growth) < 2:
        return None
    host = max(growth, key=growth.__getitem__)
    usual = max(median(own for peer, own in growth.items() if peer != host), 1.0)
    if growth[host] < (LONGER_AS_WORK_GROWS if usual > WORK_GROWS else LONGER) * usual:
        return None
    window = windows[host]
    before = best[host].paused * best[host].cost_s / window.cost_s
    cost = max(min(window.paused * (1 - usual / growth[host]), window.paused - before), 0.0)
    return _late(host, window, cost, window.pause_s * usual / growth[host])


def _against_its_peers(windows: Mapping[str, Window]) -> Suspect | None:
    """It is the host that pauses most, or where waits count as pauses, the one with the longest."""
    most = max(windows, key=lambda host: windows[host].paused)
    alike = (host for host in windows if windows[host].paused >= AS_LONG * windows[most].paused)
    longest = max(alike, key=lambda host: windows[host].pause_s)
    return _always_late(most, windows) or _always_late(longest, windows)


def _always_late(host: str, windows: Mapping[str, Window]) -> Suspect | None:
    window = windows[host]
    peers = [
        other
        for other in windows.values()
        if other is not window and math.isclose(other.cost_s, window.cost_s, rel_tol=ALIKE)
    ]
    if not peers or window.paused_s <= NEVER_WAITS * (window.seconds - window.sending_s):
        return None
    needed = median(
        min(peer.paused / window.paused, _computation_s(peer, window) / window.pause_s)
        if LONGER * peer.pause_s < window.pause_s
        else 1.0
        for peer in peers
    )
    if not OTHER_WORK < needed <= 1 / LONGER_FROM_THE_START:
        return None
    return _late(host, window, window.paused * (1 - needed), window.pause_s * needed)


def _computation_s(peer: Window, late: Window) -> float:
    """The longer of the two parts into which the peer's write breaks each of the late pauses."""
    count = late.paused_s / late.pause_s * peer.seconds / late.seconds
    total_s, squares = peer.paused_s / count, peer.paused_squares / count
    return (total_s + math.sqrt(max(2 * squares - total_s**2, 0.0))) / 2


def _late(host: str, window: Window, cost: float, usual_s: float) -> Suspect:
    return Suspect(
        Cause.STRAGGLER, cost, host, process=window.process, seen=window.pause_s, expected=usual_s
    )
