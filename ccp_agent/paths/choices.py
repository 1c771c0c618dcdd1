"""Asks the switch which paths a job should take, among those that probes find."""

import itertools
import logging
import random
import socket
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ccp_agent.control import SwitchClient
from ccp_agent.host import Address
from ccp_agent.paths.probes import Origin, Probe, trace
from mlcc.model import Job
from mlcc.rpc import switch_pb2

PROBES_PER_PATH, MAX_PROBES, REPEATS = 8, 96, 4
"""A path is missed once in 3,000 times, up to twelve of them. Repeats show a fabric that sprays."""

WAIT_S, TRIES = 0.3, 3
"""For answers, which may queue behind the jobs or be lost."""

MUTE_S = 60.0
"""After no probe has been answered, the fabric is taken to answer none for this long."""

ROCE_PORT, ROCE_SOURCE_PORTS, ROCE_LABELS = 4791, 0xC000, range(1, 0x4000)
"""Linux makes a queue pair's source port of such a flow label by adding the two."""

log = logging.getLogger(__name__)


class Way(NamedTuple):
    """From this host to one peer."""

    job: Job
    peer: Address
    nic: str
    is_wide: bool = False
    """The switch takes such a job to load all paths alike."""


class Choices:
    def __init__(self, client: SwitchClient) -> None:
        self._client = client
        self._counts: dict[Address, int] = {}
        self._chosen: dict[Way, tuple[list[str], Iterator[str]]] = {}
        self._wide_turns = itertools.count(random.getrandbits(8))
        self._mute_until = 0.0

    @property
    def exist(self) -> bool:
        return self._client.paths > 1

    @property
    def are_worth_waiting_for(self) -> bool:
        return self.exist and time.monotonic() > self._mute_until

    def forget(self) -> None:
        self._counts.clear()
        self._chosen.clear()

    async def count(self, way: Way) -> int | None:
        """Of the probes that a choice takes: 0 if there is no choice, and None with no answer."""
        if way.peer not in self._counts:
            request = switch_pb2.RouteRequest(destination=str(way.peer), nic=way.nic)
            if not (reply := await self._client.ask_route(request)):
                return None
            if reply.is_peer_known:
                self._counts[way.peer] = reply.paths
        paths = self._counts.get(way.peer, self._client.paths)
        return min(paths * PROBES_PER_PATH, MAX_PROBES) if paths > 1 else 0

    async def choose(
        self, way: Way, probes: Mapping[int, Probe], origin: Origin, wanted: str = ""
    ) -> dict[str, int]:
        """A mark among `probes` for each of the job's spines, from the one whose turn it is."""
        answers = dict.fromkeys(probes, "")
        for _ in range(TRIES):
            if lost := [mark for mark, spine in answers.items() if not spine]:
                spines = await trace([probes[mark] for mark in lost], WAIT_S, origin)
                answers |= zip(lost, spines, strict=True)
        found = {spine: mark for mark, spine in answers.items() if spine}
        self._mute_until = 0.0 if found else time.monotonic() + MUTE_S
        if wanted:
            return {wanted: found[wanted]} if wanted in found else {}
        if way not in self._chosen:
            request = switch_pb2.RouteRequest(
                job=way.job.name, user=way.job.user, destination=str(way.peer), nic=way.nic
            )
            request.probed, request.is_wide, request.options[:] = True, way.is_wide, list(found)
            for mark in itertools.islice(found.values(), 1):
                again = await trace([probes[mark]] * REPEATS * len(found), WAIT_S, origin)
                request.sprays = len(set(again) - {""}) > 1
            if not ((reply := await self._client.ask_route(request)) and reply.chosen):
                return {}
            self._chosen.setdefault(way, (list(reply.chosen), itertools.cycle(reply.chosen)))
        chosen, turns = self._chosen[way]
        first = next(self._wide_turns) % len(chosen) if way.is_wide else chosen.index(next(turns))
        return {s: found[s] for s in (*chosen[first:], *chosen[:first]) if s in found}

    async def labels(self, way: Way, local: Address, origin: Origin) -> dict[str, int]:
        """For RoCE queue pairs, by the spine that each leads to."""
        probes = {
            label: Probe(
                (local, ROCE_SOURCE_PORTS + label), (way.peer, ROCE_PORT), label, socket.IPPROTO_UDP
            )
            for label in random.sample(ROCE_LABELS, await self.count(way) or 0)
        }
        if labels := await self.choose(way, probes, origin) if probes else {}:
            ports = ", ".join(str(ROCE_SOURCE_PORTS + label) for label in labels.values())
            log.info("job %r reaches %s from the RoCE ports %s", way.job.name, way.peer, ports)
        return labels
