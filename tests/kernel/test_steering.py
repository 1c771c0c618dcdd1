"""Plans on real sockets. tests/unit/test_kernel_jobs.py has the logic; this has the front ends."""

import socket
import time
from contextlib import ExitStack, contextmanager

import pytest
from rig import RATE, Agent, Recorder, Stream, eventually, inside

from ccp_agent.native import BurstStarted, Progressed
from ccp_agent.shaping import KernelJobs, relaying
from mlcc.model import Contest, Grant, Part, Plan, Rival, Rule, Steering, Voice
from mlcc_lab.testbed import address_of

pytestmark = pytest.mark.kernel

IDLE = "(def (Report (n 0))) (when true (:= Report.n 0))"


@contextmanager
def joined(testbed, datapath, count, *, ipv6=False):
    """Endless streams. Stream i is job 2i and transfer i."""
    algorithm, events = Recorder(IDLE), []
    with ExitStack() as stack:
        agent = stack.enter_context(Agent(testbed, datapath, algorithm, events.append))
        streams = [
            stack.enter_context(Stream(testbed, agent.control, ipv6=ipv6)) for _ in range(count)
        ]
        with inside(testbed, "h1"):
            agent.voices = stack.enter_context(relaying("h1", agent.transport, 0))
        jobs = KernelJobs(agent.transport, agent.voices)
        for i, stream in enumerate(streams):
            jobs.set_plan(2 * i, Plan())
            jobs.set_grant(i, Grant(RATE), 0.02, True)
            jobs.join(algorithm.flow_of(stream).info.sock_id, 2 * i, i)
        yield agent, jobs, streams, events


def test_a_member_is_followed_and_paced_by_its_transfer(testbed, datapath):
    with joined(testbed, datapath, 1) as (_, _, [stream], events):
        eventually(lambda: stream.pacing_rate == RATE)
        eventually(lambda: sum(isinstance(e, Progressed) for e in events) > 2)
        acked = stream.acked
    assert isinstance(events[0], BurstStarted)
    progress = [event.acked for event in events if isinstance(event, Progressed)]
    assert 0 < progress[2] - progress[0] <= acked


def waits(stream):
    return stream.cwnd == 2


def test_claims_cross_the_network_and_only_fresh_sealed_ones_count(testbed, datapath):
    """The test holds the datagrams of the first job, and hands them back as those of a rival."""

    def hear(datagram):
        before = refused()
        peer.sendto(datagram, (address_of("h1"), agent.voices.port))
        return before

    def refused():
        return next(iter(agent.voices.measure().samples))[1]

    def claim():
        while not any((datagram := peer.recv(100))[24:28]):  # a heartbeat or a withdrawal
            pass
        return datagram

    with inside(testbed, "h2"):
        peer = socket.socket(type=socket.SOCK_DGRAM)
    peer.bind((address_of("h2"), 0))
    peer.settimeout(20)
    voice = Voice(7, "h1", ("{}:{}".format(*peer.getsockname()),), bytes(range(16)))
    contests = (Contest(1, (Rival(7, 1, True),)),)
    with peer, joined(testbed, datapath, 1) as (agent, jobs, [stream], _):
        # At so low a rate, a claim lasts for seconds.
        jobs.set_plan(0, Plan(Steering.TURNS, Rule(), Part(60_000), own_voice=7, voices=(voice,)))
        first, second = claim(), claim()
        jobs.set_plan(0, Plan())  # so that the voice gets a place with no claim in it
        rival = voice._replace(host="h2", listeners=())
        jobs.set_plan(0, Plan(Steering.TURNS, Rule(), Part(RATE, contests), voices=(rival,)))
        eventually(lambda: agent.voices.unheard() == ["h2"] and not waits(stream))

        before = hear(second[:16] + b"\1" + second[17:])
        eventually(lambda: refused() > before)
        assert not waits(stream)
        hear(second)
        eventually(lambda: waits(stream))
        time.sleep(int.from_bytes(second[24:28], "little") / 1e9)  # until it has run out
        eventually(lambda: agent.voices.unheard() and not waits(stream))
        for replayed in (first, second):
            before = hear(replayed)
            eventually(lambda before=before: refused() > before)
            assert agent.voices.unheard() and not waits(stream)


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_a_class_becomes_a_mark_for_as_long_as_the_lease(testbed, datapath, ipv6):
    option = (socket.SOL_IP, socket.IP_TOS)
    option = (socket.IPPROTO_IPV6, socket.IPV6_TCLASS) if ipv6 else option
    with joined(testbed, datapath, 1, ipv6=ipv6) as (agent, jobs, [stream], _):
        stream.near.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, 5)
        for level, dscp in [(1, 18), (0, 34)]:
            rule = Rule(classes=(34, 18, 0), level=level)
            jobs.set_plan(0, Plan(Steering.CLASSES, rule, Part(RATE)))
            eventually(lambda dscp=dscp: stream.near.getsockopt(*option) >> 2 == dscp)
        agent.freeze()
        eventually(lambda: stream.near.getsockopt(*option) >> 2 == 0)
        assert stream.near.getsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY) == 5
