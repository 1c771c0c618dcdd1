"""What the links carry beside the jobs' exchanges."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from mlcc.model import EVERYONE, PAYLOAD, Carrier, Cause, Link, opposite
from switch_emulator.cluster.hosts import Host, Hosts, Sender
from switch_emulator.cluster.job import Job
from switch_emulator.cluster.links import Links
from switch_emulator.diagnosis import Use
from switch_emulator.scheduler import JobState

SHARED, SHARED_S = 0.05, 30.0
"""A link counts as shared once other traffic takes this part of it, and for this long after, so
that a sender which comes in bursts does not start the trials over at each."""

SURVEY_S = 5.0
"""A survey may still show traffic that has ended this long ago."""


class _Unreported(dict[Link, float]):
    """The payload whose bursts the meter lacks. It is infinite where a job's are among them."""

    def __init__(self) -> None:
        self.jobs: Counter[Link] = Counter()

    def get(self, link: Link, default: float = 0.0) -> float:  # type: ignore[override]
        """Or on its opposite, whose queue delays the ACKs."""
        if self.jobs[link] or self.jobs[opposite(link)]:
            return math.inf
        return max(super().get(link, default), super().get(opposite(link), default))


class OtherTraffic:
    def __init__(self, links: Links, hosts: Hosts) -> None:
        self.rates: dict[Link, float] = {}
        """What agents see of traffic that is not steered, on the wire."""
        self.uses: list[Use] = []
        """The same by program, in payload."""
        self.unreported = _Unreported()
        self._links, self._hosts = links, hosts
        self._shared_until: dict[Link, float] = {}
        self._held_users: Counter[Link] = Counter()
        self._far_users: Counter[Link] = Counter()
        self._far_until: dict[Link, float] = {}

    def is_on(self, links: Iterable[Link]) -> bool:
        """Whether one of them is shared with traffic that is not steered."""
        shared, held = self._shared_until, self._held_users
        return bool(shared or held) and any(link in shared or link in held for link in links)

    def senders(self) -> Iterator[tuple[Host, Sender]]:
        """An agent cannot count the RDMA that other hosts write to its own, or read from it."""
        for host, sender in self._hosts.unsteered():
            link = host.link_of(sender)
            if sender.cause != Cause.RDMA or not (self._far_users[link] or link in self._far_until):
                yield host, sender

    def update(self, now: float) -> None:
        """Each agent's is counted on its own side of the fabric, as far as its peer is away."""
        self.rates, self.uses = {}, []
        self.unreported.clear()
        self._far_until = {link: end for link, end in self._far_until.items() if end > now}
        for host, sender in self.senders():
            direction, nic = "down" if sender.incoming else "up", host.nic(sender.nic)
            peer = self._hosts.locate(sender.peer)[0]
            shares = self._links.topology.shares_above(host.name, peer, direction, nic)
            if any(nic.name == sender.nic for nic in host.hello.nics):
                shares[host.link_of(sender)] = 1.0
            for link, share in shares.items():
                self.uses.append(
                    Use(link, sender.rate * share * PAYLOAD, "", sender.program, host.name)
                )
                self.rates[link] = self.rates.get(link, 0.0) + sender.rate * share
                self.unreported[link] = self.unreported.setdefault(link, 0) + sender.rate * PAYLOAD
        self._shared_until = {link: end for link, end in self._shared_until.items() if end > now}
        for link, rate in self.rates.items():
            if rate > SHARED * self._links.rate(link):
                self._shared_until[link] = now + SHARED_S

    def note_job(self, now: float, job: Job, parts: Sequence[JobState], held: set[Link]) -> None:
        unmeasured: set[Link] = set()
        for part in (part for part in parts if part.awake):
            for transfer in part.transfers.values():
                if part.owner or part.is_split:
                    unmeasured.update(transfer.links)
                elif transfer.key.dst == EVERYONE:
                    unmeasured.update(transfer.links[1:])
        rdma = (t for part in parts for t in part.transfers.values() if t.key.carrier.is_rdma)
        ends = {t.links[0 if t.key.carrier is Carrier.READS else -1] for t in rdma}
        self._far_until |= dict.fromkeys(job.far_ends - ends, now + SURVEY_S)
        _recount(self._far_users, job.far_ends, ends)
        _recount(self.unreported.jobs, job.unmeasured_links, unmeasured)
        _recount(self._held_users, job.held_links, held)
        job.far_ends, job.unmeasured_links, job.held_links = ends, unmeasured, held


def _recount(users: Counter[Link], before: set[Link], after: set[Link]) -> None:
    users.update(after - before)
    for link in before - after:
        users[link] -= 1
        if not users[link]:
            del users[link]
