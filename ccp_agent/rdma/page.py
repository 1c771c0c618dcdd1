"""Reads and writes the memory of mlcc/shim/verbs/page.h.

Its process can write anything there at any time. So each word is read once, and bounded before it
is used. The worst that a process can do is to describe traffic of its own that it does not have.
"""

import fcntl
import mmap
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from ipaddress import IPv6Address
from typing import NamedTuple

from ccp_agent.host import Address

VERSION = 2
OTHER_RELEASE = "its library is of another release; restart the job"
MAX_LANES, MAX_BURSTS, MAX_LABELS = 2048, 256, 16
BULK_BYTES = 16_384
MIN_SILENCE_S = 0.0008

MAX_RATE = 2**39
"""4.4 Tbit/s. No count is taken to grow faster."""
MTUS = (256, 512, 1024, 2048, 4096)

# In words of 8 bytes: the page's fields, a lane's, and where the arrays begin.
_VERSION, _LANE_COUNT, _BURST_COUNT, _COMPLETED, _BUSY, _DRAINED = range(6)
_LEASE, _LOSSLESS, _DSCP, _HAS_PATHS, _RANK = range(6, 11)
_MTU, _QUEUE_PAIRS, _POSTED, _DONE, _AWAITING, _UNLABELLED = range(8, 14)
_IS_STEERED, _LABEL_COUNT, _LABELS = range(14, 17)
_LANE = _LABELS + MAX_LABELS // 4
_LANES, _BURST = 16, 3
_BURSTS = _LANES + MAX_LANES * _LANE
SIZE = 8 * (_BURSTS + MAX_BURSTS * _BURST)


@dataclass(slots=True, eq=False)
class Lane:
    """All that a process moves one way between an RDMA port and an address."""

    index: int
    local: Address
    remote: Address
    port: str
    mtu: int
    is_open: bool = False
    posted: int = 0
    """As the process claims."""
    completed: int = 0
    """Since the agent has had the page."""
    is_busy: bool = False

    @property
    def pulls(self) -> bool:
        """Its bytes are read from the peer."""
        return bool(self.index % 2)


class Span(NamedTuple):
    """A burst of one process, and the bytes that have completed since that was last read."""

    start: float
    end: float
    size: int


class Page:
    def __init__(self, fd: int, now: float) -> None:
        """A ValueError says why it is none. Memory that shrinks would kill its reader."""
        try:
            if not fcntl.fcntl(fd, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK:
                raise ValueError("its memory is not sealed")
            self._memory = mmap.mmap(fd, SIZE)
        except OSError as error:
            raise ValueError(f"its memory cannot be mapped: {error.strerror}") from None
        self._words = words = memoryview(self._memory).cast("Q")
        if words[_VERSION] != VERSION:
            self.close()
            raise ValueError(OTHER_RELEASE)
        self.lanes: list[Lane] = []
        self._raw = b""
        self._rows: list[tuple[int, ...]] = []
        self._bursts, self.completed = words[_BURST_COUNT], words[_COMPLETED]
        """The process's own count, as of the spans that have been read."""
        self._lanes_read_at = self._spans_read_at = self._start = now

    def close(self) -> None:
        self._words.release()
        self._memory.close()

    def read_lanes(self, now: float) -> list[Lane]:
        """Brings `lanes` up to date, and returns those that have changed."""
        known, most, changed = self._rows, self._most(now - self._lanes_read_at), []
        count = max(min(self._words[_LANE_COUNT], MAX_LANES), len(known))
        self._lanes_read_at = now
        if (raw := self._memory[8 * _LANES : 8 * (_LANES + count * _LANE)]) == self._raw:
            return []
        self._raw = raw
        self.lanes += map(self._new_lane, range(len(known), count))
        columns = (
            self._words[_LANES + field : _LANES + count * _LANE : _LANE].tolist()
            for field in (_QUEUE_PAIRS, _POSTED, _DONE, _AWAITING)
        )
        self._rows = list(zip(*columns, strict=True))
        for lane, row in zip(self.lanes, self._rows, strict=True):
            before = known[lane.index] if lane.index < len(known) else None
            if row != before:
                queue_pairs, lane.posted, done, awaiting = row
                lane.completed += min(max(done - (before or row)[2], 0), most)
                lane.is_open, lane.is_busy = bool(queue_pairs), bool(awaiting)
                changed.append(lane)
        return changed

    def read_spans(self, now: float) -> list[Span]:
        """The burst that was the latest before, and those since. One that goes on ends `now`."""
        words, elapsed_s = self._words, now - self._spans_read_at
        is_busy, drained, completed = words[_BUSY], words[_DRAINED], words[_COMPLETED]
        count, edges = words[_BURST_COUNT], list[tuple[float, int, float | None]]()
        possible = min(MAX_BURSTS, int(elapsed_s / MIN_SILENCE_S) + 2)
        for number in range(max(self._bursts, count - possible), count):
            at = _BURSTS + number % MAX_BURSTS * _BURST
            start, last_end, position = words[at : at + _BURST].tolist()
            edges.append((last_end / 1e9, position, start / 1e9))
        # If one started between those reads, it seems to have no length until the next call.
        edges.append((now if is_busy else drained / 1e9, completed, None))
        spans, most = [], self._most(elapsed_s)
        for end, position, next_start in edges:
            size = min(max(position - self.completed, 0), most)
            spans.append(Span(self._start, min(max(end, self._start), now), size))
            self.completed, most = max(position, self.completed), most - size
            if next_start is not None:
                self._start = min(max(next_start, spans[-1].end), now)
        self._bursts, self._spans_read_at = count, now
        return spans

    def renew(
        self, until: float, lossless: Collection[int], dscp: int, has_paths: bool = False
    ) -> None:
        self._words[_LOSSLESS], self._words[_DSCP] = sum(1 << n for n in set(lossless)), dscp
        self._words[_HAS_PATHS], self._words[_LEASE] = has_paths, round(until * 1e9)

    def set_rank(self, place: int | None) -> None:
        self._words[_RANK] = 0 if place is None else place + 1

    def set_steered(self, lane: Lane, is_steered: bool) -> None:
        self._words[_LANES + lane.index * _LANE + _IS_STEERED] = is_steered

    def has_taken_labels(self, lane: Lane) -> bool:
        """All of its queue pairs have, and none has connected too soon or with its own."""
        return not self._words[_LANES + lane.index * _LANE + _UNLABELLED]

    def set_labels(self, lane: Lane, labels: Sequence[int]) -> None:
        at, labels = _LANES + lane.index * _LANE, labels[:MAX_LABELS]
        struct.pack_into(f"{len(labels)}H", self._memory, 8 * (at + _LABELS), *labels)
        self._words[at + _LABEL_COUNT] = len(labels) + 1

    def _new_lane(self, index: int) -> Lane:
        at = _LANES + index * _LANE
        names, mtu = self._words[at : at + _MTU].tobytes(), self._words[at + _MTU]
        local, remote = (IPv6Address(names[i : i + 16]) for i in (0, 16))
        port = names[32:].partition(b"\0")[0].decode(errors="replace")
        ends = local.ipv4_mapped or local, remote.ipv4_mapped or remote
        return Lane(index, *ends, port, mtu if mtu in MTUS else MTUS[-1])

    @staticmethod
    def _most(seconds: float) -> int:
        return round(MAX_RATE * max(seconds, 0.0))
