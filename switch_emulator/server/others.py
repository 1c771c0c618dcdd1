"""What the links carry beside the jobs' exchanges."""

import math
from collections.abc import Iterable

from mlcc.model import PAYLOAD, Link
from switch_emulator.scheduler import JobState
from switch_emulator.server.hosts import Hosts
from switch_emulator.server.links import Links

SHARED, SHARED_S = 0.05, 30.0
"""A link counts as shared once other traffic takes this part of it, and for this long after, so
that a sender which comes in bursts does not start the trials over at each."""


class OtherTraffic:
    def __init__(self, links: Links, hosts: Hosts) -> None:
        self.rates: dict[Link, float] = {}
        """What agents see on their NICs of traffic that is not steered, on the wire."""
        self._links, self._hosts = links, hosts
        self._shared_until: dict[Link, float] = {}

    @property
    def shared_links(self) -> set[Link]:
        return set(self._shared_until)

    def update(self, now: float) -> None:
        self.rates = {}
        for agent, sender in self._hosts.unsteered():
            if any(nic.name == sender.nic for nic in agent.hello.nics):
                link = agent.link_of(sender)
                self.rates[link] = self.rates.get(link, 0.0) + sender.rate
        self._shared_until = {link: end for link, end in self._shared_until.items() if end > now}
        for link, rate in self.rates.items():
            if rate > SHARED * self._links.rate(link):
                self._shared_until[link] = now + SHARED_S

    def unreported(self, parts: Iterable[JobState]) -> dict[Link, float]:
        """The payload whose bursts the meter lacks. What a NIC sends may cross any link above."""
        rates = {link: rate * PAYLOAD for link, rate in self.rates.items()}
        for agent, sender in self._hosts.unsteered():
            direction = "down" if sender.incoming else "up"
            for link in self._links.topology.uplinks(agent.host, direction):
                rates[link] = rates.get(link, 0.0) + sender.rate * PAYLOAD
        for part in parts:
            for transfer in part.transfers.values() if part.awake else ():
                source = self._hosts.agents.get(transfer.key.src)
                if part.owner or not (source and source.hello.measures):
                    rates |= dict.fromkeys(transfer.links, math.inf)
        return rates
