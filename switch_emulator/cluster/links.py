"""Each link's rate: the topology's or the agent's guess, until a measure says otherwise."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlcc.model import PAYLOAD, Link, Topology, format_rate, nic_link
from switch_emulator.checks import Meter

UNKNOWN_RATE = 2.0**40
"""What a link of unknown rate is planned with until it is measured: it limits nothing."""

OFF = 0.2
"""A given rate that is wrong by this share gets a warning."""

NO_TOPOLOGY = (
    "the topology seems to be missing: jobs on different hosts are slowed by links that the switch "
    "does not know. Make one with mlcc import topology, and give it to the switch's --topology"
)


class Nic(NamedTuple):
    name: str
    rate: float
    """0 if it is not known."""
    share: float = 1.0
    """Its part of a rate that the topology gives its host."""
    addresses: tuple[str, ...] = ()


class Links:
    def __init__(self, given: Topology) -> None:
        self.topology = Topology()
        """With the rates to plan by. It is changed in place."""
        self.changed: set[Link] = set()
        self.has_new_layout = False
        """Both since the scheduler last followed them. New links count for neither."""
        self.lacks_topology = False
        self._nics: dict[str, Sequence[Nic]] = {}  # by host
        self._given: dict[Link, float] = {}  # in payload, as the meter counts
        self._wrong: set[Link] = set()
        self.meter = Meter(self._given)
        self.set_topology(given)

    @property
    def has_layout(self) -> bool:
        return bool(self._file.capacity)

    def given_rate(self, link: Link) -> float:
        """0 if there is none."""
        rate = self._given.get(link, math.inf)
        return rate / PAYLOAD if rate < math.inf else 0.0

    def rate(self, link: Link) -> float:
        """0 if it is not known."""
        seen = self.meter.measured.get(link) or self.meter.at_least.get(link, 0.0)
        return seen / PAYLOAD or self.given_rate(link)

    def set_nics(self, host: str, nics: Sequence[Nic]) -> None:
        """The first is the host's main one."""
        before, self._nics[host] = self._nic_rates(host), nics
        rates = self._nic_rates(host)
        for link in before.keys() - rates.keys():
            self._drop(link)
        for link, rate in rates.items():
            self._give(link, rate)

    def set_topology(self, given: Topology) -> None:
        self._file = given
        self.topology.take_layout(given)
        rates = dict(given.capacity)
        for host in self._nics:
            rates |= self._nic_rates(host)
        for link in self._given.keys() - rates.keys():
            self._drop(link)
        for link, rate in rates.items():
            self._give(link, rate)
        self.has_new_layout = True

    def follow_meter(self) -> None:
        while self.meter.changed:
            if (link := self.meter.changed.pop()) in self._given:
                self._apply(link)

    def find_wrong_rates(self, now: float) -> list[str]:
        """Returns a warning for each that is new."""
        knew, self.lacks_topology = self.lacks_topology, self._seems_to_lack_topology()
        if self.lacks_topology:
            return [] if knew else [NO_TOPOLOGY]
        seen = self.meter.measured.keys() | self.meter.at_least.keys()
        wrong = {link for link in seen if self._is_wrong(link) and self.meter.is_sure(now, link)}
        wrong |= {link for link in self._wrong & seen if self._is_wrong(link)}
        new, self._wrong = wrong - self._wrong, wrong
        return list(map(self._describe, sorted(new)))

    def warnings(self) -> list[str]:
        if self.lacks_topology:
            return [NO_TOPOLOGY]
        return [self._describe(link) for link in sorted(self._wrong) if self._is_wrong(link)]

    def _seems_to_lack_topology(self) -> bool:
        return not self.has_layout and self.meter.has_slow_strangers()

    def _is_wrong(self, link: Link) -> bool:
        given = self.given_rate(link)
        return bool(given) and not 1 / (1 + OFF) <= self.rate(link) / given <= 1 + OFF

    def _describe(self, link: Link) -> str:
        rate, given = format_rate(self.rate(link)), format_rate(self.given_rate(link))
        bound = " or more" if link in self.meter.at_least else ""
        return f"link {link} is measured at {rate}{bound}, so the {given} given is not used"

    def _nic_rates(self, host: str) -> dict[Link, float]:
        together, rates = self._file.host_rate(host), {}
        for i, nic in enumerate(self._nics.get(host, ())):
            rate = together * nic.share if together else nic.rate
            for direction in ("up", "down"):
                rates[nic_link(host, nic.name if i else "", direction)] = rate or math.inf
        return rates

    def _give(self, link: Link, rate: float) -> None:
        if self._given.get(link) != rate * PAYLOAD:
            self._given[link] = rate * PAYLOAD
            self.meter.forget_link(link)
            self._apply(link)

    def _apply(self, link: Link) -> None:
        rate = min(self.meter.planned_rate(link) / PAYLOAD, UNKNOWN_RATE)
        if self.topology.capacity.get(link, rate) != rate:
            self.changed.add(link)
        self.topology.capacity[link] = rate

    def _drop(self, link: Link) -> None:
        del self._given[link], self.topology.capacity[link]
        self.meter.forget_link(link)
        self.has_new_layout = True
