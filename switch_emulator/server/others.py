"""What the links carry beside the jobs' exchanges."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from mlcc.model import EVERYONE, PAYLOAD, Carrier, Cause, Link
from mlcc.rpc import switch_pb2
from switch_emulator.scheduler import JobState
from switch_emulator.server.hosts import Agent, Hosts
from switch_emulator.server.links import Links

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
        return math.inf if self.jobs[link] else super().get(link, default)


class OtherTraffic:
    def __init__(self, links: Links, hosts: Hosts) -> None:
        self.rates: dict[Link, float] = {}
        """What agents see on their NICs of traffic that is not steered, on the wire."""
        self.unreported = _Unreported()
        self._links, self._hosts = links, hosts
        self._unmeasured: dict[str, set[Link]] = {}
        self._shared_until: dict[Link, float] = {}
        self._far_ends: dict[str, set[Link]] = {}
        self._far_users: Counter[Link] = Counter()
        self._far_until: dict[Link, float] = {}

    @property
    def shared_links(self) -> set[Link]:
        return set(self._shared_until)

    def senders(self) -> Iterator[tuple[Agent, switch_pb2.Unsteered]]:
        """An agent cannot count the RDMA that other hosts write to its own, or read from it."""
        for agent, sender in self._hosts.unsteered():
            link = agent.link_of(sender)
            if sender.cause != Cause.RDMA or not (self._far_users[link] or link in self._far_until):
                yield agent, sender

    def update(self, now: float) -> None:
        """What a NIC sends may cross any link above."""
        self.rates = {}
        self.unreported.clear()
        self._far_until = {link: end for link, end in self._far_until.items() if end > now}
        for agent, sender in self.senders():
            direction, nic = "down" if sender.incoming else "up", agent.nic(sender.nic)
            links = self._links.topology.uplinks(agent.host, direction, nic)
            if any(nic.name == sender.nic for nic in agent.hello.nics):
                links.append(link := agent.link_of(sender))
                self.rates[link] = self.rates.get(link, 0.0) + sender.rate
            for link in links:
                self.unreported[link] = self.unreported.setdefault(link, 0) + sender.rate * PAYLOAD
        self._shared_until = {link: end for link, end in self._shared_until.items() if end > now}
        for link, rate in self.rates.items():
            if rate > SHARED * self._links.rate(link):
                self._shared_until[link] = now + SHARED_S

    def note_job(self, name: str, parts: Sequence[JobState]) -> None:
        """The links on which the meter lacks some of its bursts."""
        links: set[Link] = set()
        self._note_far_ends(name, parts)
        for part in (part for part in parts if part.awake):
            for transfer in part.transfers.values():
                source = self._hosts.agents.get(transfer.key.src)
                if part.owner or part.is_split or not (source and source.hello.measures):
                    links.update(transfer.links)
                elif transfer.key.dst == EVERYONE:
                    links.update(transfer.links[1:])
        if links != (before := self._unmeasured.pop(name, set())):
            self.unreported.jobs.update(links - before)
            self.unreported.jobs.subtract(before - links)
        if links:
            self._unmeasured[name] = links

    def _note_far_ends(self, name: str, parts: Sequence[JobState]) -> None:
        transfers = (t for part in parts for t in part.transfers.values() if t.key.carrier)
        ends = {t.links[0 if t.key.carrier is Carrier.READS else -1] for t in transfers}
        if ends != (before := self._far_ends.pop(name, set())):
            self._far_users.update(ends - before)
            self._far_users.subtract(before - ends)
            self._far_until |= dict.fromkeys(before - ends, time.monotonic() + SURVEY_S)
        if ends:
            self._far_ends[name] = ends
