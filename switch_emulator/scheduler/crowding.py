"""Which jobs could overfill which links. A change costs by the job's links, and not by all jobs."""

from collections.abc import Iterable

from mlcc.model import JobName, Link, connected
from switch_emulator.scheduler.sharing import EPSILON


class Crowding:
    def __init__(self) -> None:
        self._loads: dict[JobName, dict[Link, float]] = {}
        self._users: dict[Link, dict[JobName, float]] = {}
        self._crowded: set[Link] = set()

    def set_load(self, name: JobName, load: Iterable[tuple[Link, float]]) -> set[JobName]:
        """A link may come several times. Returns the jobs whose rivals or crowded links change."""
        shares: dict[Link, float] = {}
        for link, share in load:
            shares[link] = shares.get(link, 0.0) + share
        before = self._loads.pop(name, {})
        if shares:
            self._loads[name] = shares
        changed: set[JobName] = set()
        for link in before | shares if shares != before else ():
            users = self._users.setdefault(link, {})
            if link in shares:
                users[name] = shares[link]
            else:
                del users[name]
            is_crowded = sum(users.values()) > 1 + EPSILON
            has_moved = (link in shares) != (link in before)
            if is_crowded != (link in self._crowded) or (is_crowded and has_moved):
                changed.update(users, [name])
                (self._crowded.add if is_crowded else self._crowded.discard)(link)
            if not users:
                del self._users[link]
        return changed

    def links(self, name: JobName) -> list[Link]:
        """The crowded ones that the job crosses."""
        return [link for link in self._loads.get(name, ()) if link in self._crowded]

    def rivals(self, name: JobName) -> set[JobName]:
        """Those on its crowded links, itself among them."""
        return set().union(*map(self._users.__getitem__, self.links(name)))

    def group(self, name: JobName) -> list[JobName]:
        """All that it can slow, or be slowed by, through others too. It is among them."""
        return sorted(connected(name, self.links, self._users.__getitem__)[0])
