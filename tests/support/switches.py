"""Real switches on loopback, and hosts that run the agent's real client."""

import asyncio
import functools
import math
import re
import subprocess
import time
from contextlib import asynccontextmanager, contextmanager

import grpc
import pytest
from commands import MLCC

from ccp_agent.control import Failover, SwitchClient
from ccp_agent.progress import UPDATE_S
from mlcc.model import PAYLOAD, Phases, Plan, Steering
from mlcc.rpc import PROTOCOL, SWITCH_NAME, Credentials, switch_pb2, switch_pb2_grpc
from switch_emulator.policies.priorities import TIE_BREAK

LINK, BURST_S, SILENCE_S = 1e6, 0.1, 0.15
PHASES = Phases((SILENCE_S,), (round(BURST_S * LINK * PAYLOAD),))

LOOP = asyncio.new_event_loop()
"""One for all tests: gRPC loses events once a loop that it has used is closed."""


def on_the_loop(test):
    return functools.wraps(test)(lambda **fixtures: LOOP.run_until_complete(test(**fixtures)))


@contextmanager
def running_switch(*flags, wrapper=()):
    command = [*wrapper, *MLCC, "switch", "--listen", "127.0.0.1:0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = filter(
                None, (re.search(r"listening on (\S+)", line) for line in process.stderr)
            )
            process.address = next(found)[1]
            yield process
        finally:
            process.kill()


class Host:
    """Its job, if it has one, sends to the sink: in iterations, or without end if it is `endless`.

    It speaks as an agent does. Its iterations are as long as alone while it takes turns, and
    longer under plain TCP.
    """

    def __init__(self, name, job, addresses, certs=None, sink="sink", *, endless=False):
        self.name, self.job, self.sink = name, job, sink
        self.link_rate, self.weight, self.carrier = LINK, 1.0, switch_pb2.TCP
        self.grant, self.plan, self.plans = math.inf, Plan(), 0
        self.client = SwitchClient(self._hello)
        self.client.open_transfer(1, lambda grant: setattr(self, "grant", grant.rate))
        self.client.on_plan = self._follow
        tls = certs and Credentials.read(certs / "hosts" / name)
        send = self._send_without_end() if endless else self._iterate()
        services = (Failover(self.client, addresses, tls).serve(), send)
        self.tasks = [asyncio.create_task(service) for service in services]

    @staticmethod
    async def stop(hosts):
        for task in (tasks := [task for host in hosts for task in host.tasks]):
            task.cancel()
        await asyncio.wait(tasks)

    async def is_granted(self, rate):
        await until(lambda: self.grant == pytest.approx(rate))

    async def takes_turns(self):
        await until(lambda: self.plan.steering is Steering.TURNS)

    async def runs_plain(self):
        await until(lambda: self.plan.steering in (Steering.UNPLANNED, Steering.SHARE))

    def _hello(self):
        nic = switch_pb2.Nic(name="eth0", rate=self.link_rate, share=1, addresses=[self.name])
        return switch_pb2.Hello(
            host=self.name, addresses=[self.name], nics=[nic], protocol=PROTOCOL, relay_port=7413
        )

    def _follow(self, user, job, plan):
        self.plan, self.plans = plan, self.plans + 1

    def _demand(self, **fields):
        fields |= {"weight": self.weight, "carrier": self.carrier, "sockets": 1}
        self.client.send_demand(
            switch_pb2.Demand(id=1, job=self.job, destination=self.sink, active=True, **fields)
        )

    async def _send_without_end(self):
        while self.job:
            self._demand(summary=self.plan.steering not in (Steering.UNPLANNED, Steering.GRANTS))
            if not self.plans:
                self.client.send_report(switch_pb2.JobReport(job=self.job), None)
            await asyncio.sleep(UPDATE_S)

    async def _iterate(self):
        end = time.monotonic()
        while self.job:
            start, is_plain = end, self.plan.steering < Steering.GRANTS
            period_s = SILENCE_S + BURST_S * (1 + is_plain)
            end = start + period_s
            times = {"volume": PHASES.volume, "period": period_s, "gap": SILENCE_S}
            self._demand(summary=self.plan.steering is not Steering.GRANTS, **times)
            await asyncio.sleep(end - time.monotonic())
            report = switch_pb2.JobReport(job=self.job, period=period_s, burst_start=end)
            report.bursts.add(start=start, seconds=period_s - SILENCE_S, size=PHASES.volume)
            report.samples.add(start=start, seconds=period_s, size=PHASES.volume, iterations=1)
            self.client.send_report(report, PHASES)


async def until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


@asynccontextmanager
async def two_senders(*switches, certs=None, job="x", endless=False):
    """Yields them once they share the sink's link: in turns, or by ceilings if `endless`."""
    addresses, jobs = [switch.address for switch in switches], {"sink": None, "a": job, "b": "y"}
    hosts = [Host(*own, addresses, certs, endless=endless) for own in jobs.items()]
    try:
        for host in hosts[1:]:
            await (host.is_granted(LINK / 2) if endless else host.takes_turns())
        yield hosts[1:]
    finally:
        await Host.stop(hosts)


async def refusal(switch, messages, tls=None):
    """The error with which the switch ends a stream of `messages`.

    gRPC's asyncio client can lose that error to a write that is under way. Its blocking one cannot.
    """

    def send():
        channel = grpc.insecure_channel(switch.address)
        if tls:
            credentials = grpc.ssl_channel_credentials(tls.authority, tls.key, tls.certificate)
            name = ("grpc.ssl_target_name_override", SWITCH_NAME)
            channel = grpc.secure_channel(switch.address, credentials, [name])
        with channel, pytest.raises(grpc.RpcError) as raised:
            list(switch_pb2_grpc.SwitchStub(channel).Schedule(iter(messages)))
        return raised.value.code(), raised.value.details()

    return await asyncio.to_thread(send)


async def assert_still_served(a, b):
    await a.takes_turns()
    b.job = None
    await a.runs_plain()
    assert a.client.connected


def advantage(a, b):
    """How many times more a byte of the second counts against its priority, ties apart."""
    weights = [host.plan.rule.remaining_weight for host in (a, b)]
    return round(weights[1] / weights[0] / (1 + TIE_BREAK), 3) if all(weights) else None
