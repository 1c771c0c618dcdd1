"""Joins ranks whose job has no sure name, by who talks to whom. It does no I/O.

Such a rank tells the other end of each connection its name. Of two ends that belong to one user,
the one with more doubt takes the other's name, and tells its own peers in turn. So all connected
ranks end on one name: a sure one if any has one. A stranger is no job until a peer has spoken.
"""

from typing import NamedTuple

from ccp_agent.identity.names import RUN, STRANGER, Identity
from mlcc.model import Job, without_store


class Announcement(NamedTuple):
    job: Job
    doubt: int
    allocation: str


class Ranks:
    def __init__(self) -> None:
        self._taken: dict[Job, Announcement] = {}  # by the job that `identify` gave

    def announcement(self, own: Identity) -> Announcement:
        return self._taken.get(own.job) or Announcement(own.job, own.doubt, own.allocation)

    def job(self, own: Identity) -> Job | None:
        return (
            None
            if own.doubt == STRANGER and own.job not in self._taken
            else self.announcement(own).job
        )

    def hear(self, own: Identity, peer: Announcement) -> bool:
        """Returns whether the job of all ranks like `own` has changed."""
        before, mine = self.job(own), self.announcement(own)
        if _gives_way(mine, peer):
            self._taken[own.job] = peer
        elif own.doubt == STRANGER and _gives_way(peer, mine):
            self._taken[own.job] = mine
        return self.job(own) != before

    def must_answer(self, own: Identity, peer: Announcement) -> bool:
        return _gives_way(peer, self.announcement(own))

    def keep(self, jobs: set[Job]) -> None:
        self._taken = {job: taken for job, taken in self._taken.items() if job in jobs}


def _gives_way(one: Announcement, other: Announcement) -> bool:
    ids = set(one.allocation.split())
    return (
        one.doubt > 0
        and one.job.user == other.job.user
        and not (ids and ids.isdisjoint(other.allocation.split()))
        and (one.doubt != RUN or without_store(one.job.name) == without_store(other.job.name))
        and (other.doubt, other.job.name) < (one.doubt, one.job.name)
    )
