"""Gives each voice that this host's plans name a place on the board, and tells the relay."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from ipaddress import ip_address
from typing import NamedTuple

from ccp_agent.host import Address
from ccp_agent.native import MAX_CLAIMS, Relay, Transport
from mlcc.config import split_address
from mlcc.model import Plan
from mlcc.rpc import Metric

RELAY_PORT = 7413

UNHEARD_S = 1.0
"""Ten of a relay's heartbeats."""

log = logging.getLogger(__name__)


class _Relayed(NamedTuple):
    id: int
    key: bytes
    number: int
    is_own: bool
    listeners: list[tuple[Address, int]]


class Voices:
    def __init__(self, host: str, relay: Relay, port: int) -> None:
        self.port = port
        self._host, self.relay = host, relay
        self._plans: dict[int, Plan] = {}  # by the job's number
        self._numbers: dict[int, int] = {}
        self._unheard: set[str] = set()
        # Each goes to the back when it is freed, so that its last claim has long run out.
        self._free = dict.fromkeys(range(1, MAX_CLAIMS))

    def number(self, voice: int) -> int:
        """0 for one that the board has no room for, which is then as one that makes no claim."""
        return self._numbers.get(voice, 0)

    def follow(self, job: int, plan: Plan) -> None:
        if self._plans.pop(job, Plan()).voices == plan.voices == ():
            return
        self._plans[job] = plan
        voices = {voice.id: voice for own in self._plans.values() for voice in own.voices}
        for ended in self._numbers.keys() - voices.keys():
            self._free[self._numbers.pop(ended)] = None
        for new, number in zip(
            voices.keys() - self._numbers.keys(), list(self._free), strict=False
        ):
            self._numbers[new] = number
            del self._free[number]
        relayed = []
        for voice in (voice for voice in voices.values() if voice.id in self._numbers):
            listeners = [(ip_address(a), port) for a, port in map(split_address, voice.listeners)]
            is_own = voice.host == self._host
            relayed.append(
                _Relayed(voice.id, voice.key, self._numbers[voice.id], is_own, listeners)
            )
        self.relay.set_voices(relayed)

    def unheard(self) -> list[str]:
        """The hosts whose claims do not arrive. One stays so under new voices until it is heard."""
        silences, before, self._unheard = self.relay.silences(), self._unheard, set()
        for voice in (voice for plan in self._plans.values() for voice in plan.voices):
            silence_s, was_heard = silences.get(voice.id, (0.0, True))
            if silence_s > UNHEARD_S or (voice.host in before and not was_heard):
                self._unheard.add(voice.host)
        return sorted(self._unheard)

    def measure(self) -> Metric:
        why = "Datagrams that were forged, replayed, overtaken, or of a plan that is not in force"
        return Metric("mlcc_agent_refused_claims_total", why, [({}, self.relay.refused)])


@contextmanager
def relaying(host: str, transport: Transport, port: int) -> Iterator[Voices]:
    """The switch tells other hosts the port, so any will do if someone has taken the wanted one."""
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as door:
        if family == socket.AF_INET6:
            door.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        try:
            door.bind(("", port))
        except OSError as error:
            door.bind(("", 0))
            log.warning(
                "UDP port %d: %s; the relay uses %d", port, error.strerror, door.getsockname()[1]
            )
        port = door.getsockname()[1]
        with closing(Relay(transport, door.detach())) as relay:
            yield Voices(host, relay, port)
