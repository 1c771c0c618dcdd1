"""Which agents are connected, and which host has each address."""

import asyncio
import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import grpc

from mlcc.model import EVERYONE, Demand, Link, Phases, Plan, nic_link
from mlcc.rpc import MAX_GREETINGS, switch_pb2
from switch_emulator.scheduler import Ceilings
from switch_emulator.server.links import Links
from switch_emulator.server.messages import Allowance

MAX_HOSTS = 100_000
"""That have ever connected."""

CALM_FROM, CALM_S_PER_HOST, USUAL_CALM_S, MAX_RATE = 50, 0.01, 8.0, 400
"""With more hosts than the first, agents speak so seldom that the switch gets 100 messages a second
in all. At 8 s it stays, until that makes more than the last figure."""

LEASE_CALMS, MAX_PATIENCE_S = 2, 10.0
"""A lease lasts for a calm and for two more, or for this long more."""

JITTER = 0.3
"""Each calm is shorter by up to this share, or agents that joined together would speak together."""

STARTING_S = 60.0

JOINS_PER_S = 600
"""What a switch can take. Each costs it about 2 ms of CPU, half of that for TLS."""

TIMED_CALM_S, MAX_TIMED_RATE = 1.0, 250
"""For a host whose laps a trial is waiting for, unless all such would send more than this."""

UNKNOWN = "unknown host at "

DRIFT = 1e-4
"""The most that two machines' clocks run apart."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Agent:
    host: str
    peer: str
    """The address that it connects from."""
    hello: switch_pb2.Hello = field(default_factory=switch_pb2.Hello)
    nic_at: dict[str, str] = field(default_factory=dict)
    """By address, for those that are not on its main NIC."""
    plain_since: float = field(default_factory=time.monotonic)
    """Its spans from before this may have been steered by another switch."""
    clock_offset_s: float = math.inf
    """Our clock less its clock, by the quickest of its recent messages."""
    waiting: set[int] = field(default_factory=set)
    """The transfers whose grant has a short lease."""
    demands: dict[int, Demand] = field(default_factory=dict)
    phases: dict[str, Phases | None] = field(default_factory=dict)
    pending_grants: Ceilings = field(default_factory=dict)
    pending_plans: dict[str, Plan] = field(default_factory=dict)
    pending_greetings: deque[switch_pb2.Greeting] = field(
        default_factory=lambda: deque(maxlen=MAX_GREETINGS)
    )
    pending_moves: list[switch_pb2.Move] = field(default_factory=list)
    movable: set[int] = field(default_factory=set)
    has_pending: asyncio.Event = field(default_factory=asyncio.Event)
    allowance: Allowance = field(default_factory=Allowance)
    lease_s: float = 0.0
    """As it has been told, if it has."""
    busy_until: float = 0.0
    """When its messages so far would be paid for, at its share of the switch's time."""
    heard_at: float = field(default_factory=time.monotonic)
    written_at: float = 0.0
    silent: bool = False
    trouble: str = ""
    ended: tuple[grpc.StatusCode, str] | None = None

    def end(self, code: grpc.StatusCode, reason: str) -> None:
        self.ended = self.ended or (code, reason)
        self.has_pending.set()

    def read_clock(self, now: float, message: switch_pb2.AgentMessage) -> None:
        drift_s = DRIFT * (now - self.heard_at)
        self.clock_offset_s = min(self.clock_offset_s + drift_s, now - message.clock)
        if message.plain_since:
            self.plain_since = min(self.plain_since, message.plain_since + self.clock_offset_s)

    def nic(self, name: str) -> str:
        """As links are named: the main NIC, and any that the agent has not listed, have no name."""
        return name if any(nic.name == name for nic in self.hello.nics[1:]) else ""

    def link_of(self, sender: switch_pb2.Unsteered) -> Link:
        return nic_link(self.host, self.nic(sender.nic), "down" if sender.incoming else "up")


class Hosts:
    def __init__(self, links: Links) -> None:
        self.agents: dict[str, Agent] = {}
        self.joins = 0
        self._starting_until = time.monotonic() + STARTING_S
        self.timekeepers: dict[Agent, set[str]] = {}
        """With the jobs whose trials are waiting for their laps."""
        self._surveys: dict[Agent, list[switch_pb2.Unsteered]] = {}
        self.is_ours: Callable[[str], bool] = lambda host: True
        self.elsewhere: dict[str, str] = {}
        """The hosts of all the cluster's switches, by address."""
        self.on_hello: Callable[[Agent], None] = lambda agent: None
        self._links = links
        self._longest_calm = 0.0, 0.0  # and until when it may be in force
        self._topology = links.topology
        self._claims: dict[str, list[Agent]] = {}  # by address
        self._absences: dict[str, str] = {}
        self.follow_topology()

    @property
    def lossless(self) -> tuple[int, ...]:
        return self._topology.lossless

    def follow_topology(self) -> None:
        never = "no agent has connected"
        listed = {host for hosts in self._topology.hosts_by_rack().values() for host in hosts}
        left = {host: reason for host, reason in self._absences.items() if reason != never}
        self._absences = dict.fromkeys(listed - self.agents.keys(), never) | left

    @property
    def names(self) -> list[str]:
        return sorted([*self.agents, *filter(self.is_ours, self._absences)])

    def is_elsewhere(self, host: str) -> bool:
        return not (host in self.agents or host.startswith(UNKNOWN) or self.is_ours(host))

    def pace(self, agent: Agent | None = None) -> tuple[float, float]:
        """The calm and the lease, which are 0 in a small cluster."""
        if (count := len(self.agents)) <= CALM_FROM:
            return 0.0, 0.0
        if time.monotonic() < self._starting_until:  # the topology's other hosts are on their way
            count += len(self._absences)
        calm_s = max(min(count * CALM_S_PER_HOST, USUAL_CALM_S), count / MAX_RATE)
        lease_s = calm_s + min(LEASE_CALMS * calm_s, MAX_PATIENCE_S)
        if agent in self.timekeepers:
            calm_s = min(calm_s, max(TIMED_CALM_S, len(self.timekeepers) / MAX_TIMED_RATE))
        return calm_s * (random.uniform(1 - JITTER, 1) if agent else 1.0), lease_s

    @property
    def spread_s(self) -> float:
        """Over which agents should come back after a restart."""
        return len(self.agents) / JOINS_PER_S if len(self.agents) > CALM_FROM else 0.0

    def paths(self, agent: Agent) -> int:
        """Of its rack; 0 unless there are several."""
        paths = self._topology.paths(agent.host)
        return paths if paths > 1 else 0

    def longest_calm_s(self, now: float) -> float:
        """That any agent may still keep."""
        (calm_s, lease_s), (longest_s, until) = self.pace(), self._longest_calm
        if calm_s >= longest_s or now > until:
            self._longest_calm = calm_s, now + lease_s
        return self._longest_calm[0]

    def has_room_for(self, host: str) -> bool:
        known = host in self.agents or host in self._absences
        return known or len(self.agents) + len(self._absences) < MAX_HOSTS

    def add(self, hello: switch_pb2.Hello, peer: str) -> Agent:
        agent = self.agents[hello.host] = Agent(hello.host, peer)
        self._absences.pop(agent.host, None)
        self.joins += 1
        self.update(agent, hello)
        log.info("host %r connected from %s", agent.host, peer)
        if problem := self.fallback(agent.host):
            log.warning("host %r: %s", agent.host, problem)
        if self._links.has_layout and not self._topology.has_rack(agent.host):
            log.warning("host %r is in no rack of the topology; see its agent's --host", agent.host)
        return agent

    def update(self, agent: Agent, hello: switch_pb2.Hello) -> None:
        self._drop_claims(agent)
        agent.hello = hello
        agent.nic_at = {address: nic.name for nic in hello.nics[1:] for address in nic.addresses}
        for address in set(hello.addresses):
            self._claims.setdefault(address, []).append(agent)
        self._links.add_host(hello)
        self.on_hello(agent)

    def remove(self, agent: Agent) -> None:
        del self.agents[agent.host]
        self.timekeepers.pop(agent, None)
        self._surveys.pop(agent, None)
        self._drop_claims(agent)
        reason = agent.ended[1] if agent.ended else ""
        self._absences[agent.host] = f"its agent has left{reason and ': '}{reason}"
        log.info("host %r: %s", agent.host, self._absences[agent.host])

    def fallback(self, host: str) -> str:
        """Why the host's flows, or some of them, are not scheduled; else nothing."""
        if (agent := self.agents.get(host)) is None:
            return self._absences.get(host, "")
        if agent.silent:
            return "its agent is silent"
        if not self._links.rate(nic_link(host, "", "up")):
            return "its link's rate is unknown; give its agent --link-rate"
        return agent.trouble

    def locate(self, address: str) -> tuple[str, str]:
        """The host and the NIC. Of several that claim it, one that connects from it is believed.

        An address of no host stands for one of its own, under a name that no agent can come with.
        """
        claims = self._claims.get(address, [])
        if len(claims) == 1 or len(claims := [a for a in claims if a.peer == address]) == 1:
            return claims[0].host, claims[0].nic_at.get(address, "")
        if address == EVERYONE or self._topology.has_rack(address):
            return address, ""
        host = self.elsewhere.get(address)
        return host if host and not self.is_ours(host) else UNKNOWN + address, ""

    def await_laps(self, host: str, job: str, wanted: bool) -> None:
        if (agent := self.agents.get(host)) is None:
            return
        if wanted and agent not in self.timekeepers and agent.lease_s:
            agent.has_pending.set()
        jobs = self.timekeepers.setdefault(agent, set())
        (jobs.add if wanted else jobs.discard)(job)
        if not jobs:
            del self.timekeepers[agent]

    def set_survey(self, agent: Agent, survey: switch_pb2.Survey) -> None:
        self._surveys[agent] = list(survey.senders)
        if not survey.senders:
            del self._surveys[agent]

    def unsteered(self) -> Iterator[tuple[Agent, switch_pb2.Unsteered]]:
        """What a program of no job receives may still be steered, as a job's upload is."""
        for agent, senders in self._surveys.items():
            for sender in senders:
                source = self.agents.get(self.locate(sender.peer)[0]) if sender.incoming else None
                if not (source and source.hello.measures) or any(
                    not s.incoming for s in self._surveys.get(source, ())
                ):
                    yield agent, sender

    def _drop_claims(self, agent: Agent) -> None:
        for address in set(agent.hello.addresses):
            self._claims[address].remove(agent)
            if not self._claims[address]:
                del self._claims[address]
