"""Each link's rate: the topology's or the agent's guess, until a measure says otherwise."""

import logging
import math
from pathlib import Path

from mlcc.model import PAYLOAD, Link, Topology, UserError, format_rate, nic_link
from mlcc.rpc import switch_pb2
from mlcc.schema import load_topology
from switch_emulator.checks import Meter

UNKNOWN_RATE = 2.0**40
"""What a link of unknown rate is planned with until it is measured: it limits nothing."""

OFF = 0.2
"""A given rate that is wrong by this share gets a warning."""

log = logging.getLogger(__name__)


class Links:
    def __init__(self, path: Path | None) -> None:
        self.topology = Topology()
        """With the rates to plan by. It is changed in place."""
        self.changed: set[Link] = set()
        self.has_new_layout = False
        """Both since the scheduler last followed them. New links count for neither."""
        self._path = path
        self._stamp = self._read_stamp()
        self._file = load_topology(path) if path else Topology()
        self._problem = ""
        self._hellos: dict[str, switch_pb2.Hello] = {}
        self._given: dict[Link, float] = {}  # in payload, as the meter counts
        self._of_host: dict[str, list[Link]] = {}
        self._wrong: set[Link] = set()
        self.meter = Meter(self._given)
        self._rebuild()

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

    def add_host(self, hello: switch_pb2.Hello) -> None:
        """Or changes it."""
        host, together = hello.host, self._file.host_rate(hello.host)
        self._hellos[host] = hello
        rates: dict[Link, float] = {}
        for i, nic in enumerate(hello.nics or [switch_pb2.Nic(rate=hello.link_rate, share=1)]):
            rate = together * nic.share if together else nic.rate
            for direction in ("up", "down") if rate or hello.measures else ():
                rates[nic_link(host, nic.name if i else "", direction)] = rate or math.inf
        for link in set(self._of_host.get(host, ())) - rates.keys():
            self._drop(link)
        self._of_host[host] = list(rates)
        for link, rate in rates.items():
            self._give(link, rate)

    def follow_file(self) -> bool:
        """Returns whether it has read a new topology. A bad one leaves the old one in force."""
        if self._path is None or (stamp := self._read_stamp()) == self._stamp:
            return False
        self._stamp = stamp
        try:
            self._file, self._problem = load_topology(self._path), ""
        except UserError as error:
            self._problem = f"the old topology stays in force, since {error}"
            log.warning("%s", self._problem)
            return False
        log.info("read the topology in %s again", self._path)
        self._rebuild()
        return True

    def follow_meter(self) -> None:
        while self.meter.changed:
            if (link := self.meter.changed.pop()) in self._given:
                self._apply(link)

    def note_wrong_rates(self, now: float) -> None:
        seen = self.meter.measured.keys() | self.meter.at_least.keys()
        wrong = {link for link in seen if self._is_wrong(link) and self.meter.is_sure(now, link)}
        wrong |= {link for link in self._wrong & seen if self._is_wrong(link)}
        for link in sorted(wrong - self._wrong):
            log.warning("%s", self._describe(link))
        self._wrong = wrong

    def warnings(self) -> list[str]:
        wrong = filter(self._is_wrong, sorted(self._wrong))
        return [*filter(None, [self._problem]), *map(self._describe, wrong)]

    def _is_wrong(self, link: Link) -> bool:
        given = self.given_rate(link)
        return bool(given) and not 1 / (1 + OFF) <= self.rate(link) / given <= 1 + OFF

    def _describe(self, link: Link) -> str:
        rate, given = format_rate(self.rate(link)), format_rate(self.given_rate(link))
        bound = " or more" if link in self.meter.at_least else ""
        return f"link {link} is measured at {rate}{bound}, so the {given} given is not used"

    def _read_stamp(self) -> object:
        try:
            status = self._path.stat() if self._path else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)

    def _rebuild(self) -> None:
        self.topology.take_layout(self._file)
        of_agents = {link for links in self._of_host.values() for link in links}
        for link in self._given.keys() - self._file.capacity.keys() - of_agents:
            self._drop(link)
        for link in self._file.capacity.keys() - of_agents:
            self._give(link, self._file.capacity[link])
        for hello in list(self._hellos.values()):
            self.add_host(hello)
        self.has_new_layout = True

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
