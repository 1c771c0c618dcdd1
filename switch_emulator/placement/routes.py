"""Which parallel path each transfer takes, and should take. Agents name a path by its spine."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from mlcc.model import MAX_PATHS, JobName, Link, Topology, Transfer
from switch_emulator.placement.paths import better_path, choose_paths, path_links, paths_filled
from switch_emulator.scheduler import JobState

UNKNOWN_DUTY = 0.4
"""The share of the time for which a job is taken to send until it shows its own."""

BOOKED_S, EXPECTED_S = 300.0, 10.0
"""A choice counts for this long, or until the job sends: it may load its data first. The way back
is kept for it for a shorter time, so that two jobs meet in both directions or in neither."""

REST_S = 5.0
"""For a job's load to show, once it has started or something on its paths has been moved."""

STEADY_S = 1.0
"""For which another path must have been better. A newcomer counts twice for a moment."""

DOUBT_S = 600.0

_BookingKey = tuple[JobName, str, str, tuple[str, ...]]
"""A job, two hosts or racks, and their NICs."""


class _Booking(NamedTuple):
    numbers: list[int]
    links: set[Link]
    until: float


class _Ledger:
    """The share of the time for which links are taken, by job or by a booking's name."""

    def __init__(self) -> None:
        self.loads: dict[object, dict[Link, float]] = {}
        self._users: dict[Link, dict[object, float]] = {}

    def set(self, user: object, loads: dict[Link, float]) -> None:
        for link in self.loads.pop(user, ()):
            del self._users[link][user]
        for link, share in loads.items():
            self._users.setdefault(link, {})[user] = share
        if loads:
            self.loads[user] = loads

    def share(self, link: Link) -> float:
        return sum(self._users.get(link, {}).values())


class Routes:
    def __init__(self, topology: Topology, warn: Callable[[str], None]) -> None:
        self._topology, self._warn = topology, warn
        self._numbers: dict[tuple[str, str], dict[str, int]] = {}  # by rack and rail, then spine
        self._in_pod: dict[str, dict[str, int]] = {}
        self._sure = _Ledger()  # what jobs send, and each booking's first path
        self._spare = _Ledger()  # a booking's other paths, which only further sockets take
        self._bookings: dict[JobName, dict[_BookingKey, _Booking]] = {}  # by job
        self._moved_at: dict[Link, float] = {}
        self._better_since: dict[JobName, dict[tuple[Transfer, int], float]] = {}
        self._doubts: dict[str, tuple[str, float]] = {}  # by rack, and until when

    def warnings(self, now: float) -> list[str]:
        return [text for _, (text, until) in sorted(self._doubts.items()) if until > now]

    def number(self, now: float, host: str, nic: str, spine: str) -> int:
        """Racks that see a spine by the same address give it the same number. 0 is for none."""
        if not spine or (paths := self._topology.paths(host, nics=(nic, ""))) == 1:
            return 0
        rack, pod = self._topology.place(host)
        own, common = self._numbers.setdefault((rack, nic), {}), self._in_pod.setdefault(pod, {})
        if spine not in own:
            if not (free := [n for n in range(1, paths + 1) if n not in own.values()]):
                self._doubt(now, rack, f"more than its {paths} paths; raise paths in the topology")
                return 0
            wanted = [common[spine]] if spine in common else set(free) - set(common.values())
            own[spine] = min(set(wanted).intersection(free), default=free[0])
            common.setdefault(spine, own[spine])
        return own[spine]

    def has_options(self, now: float, key: Transfer, found: Iterable[str], sprays: bool) -> bool:
        """Whether probes have `found` spines to choose from. If not, the operator hears why."""
        if sprays:
            finding = "that like packets take different paths, so none is chosen; the fabric sprays"
        elif (count := len(self._spines(now, key, found))) < 2:
            paths = self._topology.paths(key.src, key.dst, key.nics)
            cause = "ignores ports and flow labels" if count else "sends no ICMP time exceeded"
            finding = f"{count} of its {paths} paths, so none is chosen; the fabric {cause}"
        else:
            return True
        self._doubt(now, self._topology.place(key.src)[0], finding)
        return False

    def choose(self, now: float, key: Transfer, found: Iterable[str]) -> list[str]:
        """For the transfer's sockets or queue pairs to take in turn."""
        spines = self._spines(now, key, found)
        return [spines[number] for number in self._choose(now, key, spines.keys())]

    def note_job(self, name: JobName, load: Iterable[tuple[Link, float]], duty: float) -> None:
        """`load` is of all its links while it sends."""
        if not self._numbers:
            return
        self._sure.set(name, loads := {link: share * duty for link, share in load})
        if not loads:
            self._better_since.pop(name, None)
        for key, booking in list(self._bookings.get(name, {}).items()):
            if not booking.links.isdisjoint(loads):
                self._cancel(key)

    def expire(self, now: float) -> None:
        for bookings in list(self._bookings.values()):
            for key in [key for key, booking in bookings.items() if now > booking.until]:
                self._cancel(key)

    def moves(
        self, now: float, job: JobState, duty: float, is_movable: Callable[[Transfer], bool]
    ) -> Iterator[tuple[Transfer, str]]:
        """Those of the job's transfers that would be much better off, each with its new spine."""
        if not self._numbers:
            return
        loads, before = self._sure.loads.get(job.name, {}), self._better_since.pop(job.name, {})
        for key in [key for key in job.transfers if key.path and is_movable(key)]:
            if not (links := path_links(self._topology, key, key.path)):
                continue
            rack = self._topology.place(key.src)[0]
            spines = {n: spine for spine, n in self._numbers.get((rack, key.nics[0]), {}).items()}
            own = min(loads.get(links[0], 0.0), duty * paths_filled(self._topology, key))
            if number := better_path(self._topology, key, spines, self._busy_share, own):
                since = before.get((key, number), now)
                self._better_since.setdefault(job.name, {})[key, number] = since
                links += path_links(self._topology, key, number)
                changed_at = max(job.woke_at, *(self._moved_at.get(link, 0.0) for link in links))
                if now - since >= STEADY_S and now - changed_at > REST_S:
                    self._moved_at |= dict.fromkeys(links, now)
                    yield key, spines[number]

    def _spines(self, now: float, key: Transfer, found: Iterable[str]) -> dict[int, str]:
        spines = {self.number(now, key.src, key.nics[0], spine): spine for spine in sorted(found)}
        spines.pop(0, None)
        return spines

    def _choose(self, now: float, key: Transfer, options: Iterable[int]) -> list[int]:
        (near, far), options = (
            [self._topology.place(h)[0] for h in (key.src, key.dst)],
            set(options),
        )
        own, expected = (key.job, key.src, key.dst, key.nics), (key.job, near, far, key.nics[:1])
        known = self._cancel(own) or self._cancel(expected)
        if known and options.issuperset(known.numbers):
            numbers = known.numbers
        else:
            numbers = choose_paths(self._topology, key, options, self._busy_share, MAX_PATHS)
            # Sockets take these in turn, and there may be too few to go round evenly.
            numbers = choose_paths(self._topology, key, numbers, self._sure.share, MAX_PATHS)
            back = Transfer(key.job, key.dst, key.src, nics=key.nics[::-1])
            if self._topology.paths(back.src, back.dst, back.nics) > 1:
                self._book((key.job, far, near, key.nics[1:]), back, numbers, now + EXPECTED_S)
        self._book(own, key, numbers, now + BOOKED_S)
        return numbers

    def _book(self, name: _BookingKey, key: Transfer, numbers: list[int], until: float) -> None:
        share = UNKNOWN_DUTY * min(1.0, paths_filled(self._topology, key) / len(numbers))
        first, *others = (path_links(self._topology, key, number) for number in numbers)
        self._sure.set(name, dict.fromkeys(first, share))
        self._spare.set(name, dict.fromkeys(chain(*others), share))
        booking = _Booking(numbers, set(first).union(*others), until)
        self._bookings.setdefault(key.job, {})[name] = booking

    def _cancel(self, name: _BookingKey) -> _Booking | None:
        self._sure.set(name, {})
        self._spare.set(name, {})
        booking = self._bookings.get(name[0], {}).pop(name, None)
        if not self._bookings.get(name[0]):
            self._bookings.pop(name[0], None)
        return booking

    def _busy_share(self, link: Link) -> float:
        return self._sure.share(link) + self._spare.share(link)

    def _doubt(self, now: float, rack: str, finding: str) -> None:
        text = f"probes from rack {rack!r} find {finding}"
        if self._doubts.get(rack, ("", 0.0))[1] < now:
            self._warn(text)
        self._doubts[rack] = text, now + DOUBT_S
