"""Turns the running totals that a job's hosts report into windows of their latest iterations."""

from collections import deque
from collections.abc import Collection, Mapping
from typing import NamedTuple

from switch_emulator.diagnosis.evidence import Flow, Process, Stall, Window

WINDOW_S = 3.5
"""A window is no shorter. A finding takes two, and should come within 15 s."""
MAX_TALLIES = 16
"""Of a host. Its agent makes one in a second at most."""

_NOTHING = Flow("", (), 0, 0, 0, 0)


class Tally(NamedTuple):
    """A host's totals since `origin`, up to the end of an iteration. See `Window`."""

    origin: float
    at: float
    size: float
    iterations: float
    sending_s: float
    paused_s: float
    paused_squares: float
    unhindered_s: float
    flows: Mapping[int, Flow]
    """By the id of the transfer."""
    process: Process = Process()


class Tallies:
    def __init__(self) -> None:
        self.windows: dict[str, Window] = {}
        self.stalls: dict[str, Stall] = {}
        self._tallies: dict[str, deque[Tally]] = {}

    def add(self, host: str, tally: Tally, stall: Stall | None, clock_offset_s: float) -> None:
        """`tally` is on the host's clock, which is behind ours by the offset."""
        self.stalls.pop(host, None)
        if stall:
            self.stalls[host] = stall._replace(since=stall.since + clock_offset_s)
        own = self._tallies.setdefault(host, deque(maxlen=MAX_TALLIES))
        if own and own[-1].origin != tally.origin:
            own.clear()
        if own and (tally.at <= own[-1].at or tally.size <= own[-1].size):
            return
        own.append(tally)
        while len(own) > 2 and tally.at - own[1].at >= WINDOW_S:
            own.popleft()
        if tally.at - own[0].at >= WINDOW_S and tally.iterations > own[0].iterations:
            self.windows[host] = _between(own[0], tally, clock_offset_s)

    def keep(self, hosts: Collection[str]) -> None:
        for host in self._tallies.keys() - hosts:
            for table in (self._tallies, self.windows, self.stalls):
                table.pop(host, None)


def _between(first: Tally, last: Tally, clock_offset_s: float) -> Window:
    flows = [
        Flow(flow.peer, flow.links, *_growth(first.flows.get(number, _NOTHING)[2:], flow[2:]))
        for number, flow in last.flows.items()
    ]
    totals = _growth(first[1:8], last[1:8])
    return Window(last.at + clock_offset_s, *totals, flows, last.process)  # type: ignore[arg-type, call-arg]


def _growth(before: tuple[float, ...], after: tuple[float, ...]) -> list[float]:
    return [max(new - old, 0.0) for old, new in zip(before, after, strict=True)]
