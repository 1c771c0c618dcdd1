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
from mlcc.rpc import SWITCH_NAME, Credentials, switch_pb2, switch_pb2_grpc

LINK = 1e6
LOOP = asyncio.new_event_loop()
"""One for all tests: gRPC loses events once a loop that it has used is closed."""


def on_the_loop(test):
    return functools.wraps(test)(lambda **fixtures: LOOP.run_until_complete(test(**fixtures)))


@contextmanager
def running_switch(*flags):
    command = [*MLCC, "switch", "--listen", "127.0.0.1:0", *map(str, flags)]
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
    """Its job, if it has one, sends to the sink without end."""

    def __init__(self, name, job, addresses, certs, sink="sink"):
        self.job, self.grant, self.link_rate, self.sink = job, math.inf, LINK, sink
        self.client = SwitchClient(
            lambda: switch_pb2.Hello(host=name, addresses=[name], link_rate=self.link_rate)
        )
        self.client.open_transfer(1, lambda grant: setattr(self, "grant", grant.rate))
        tls = certs and Credentials.read(certs / "hosts" / name)
        services = (Failover(self.client, addresses, tls).serve(), self._report())
        self.tasks = [asyncio.create_task(service) for service in services]

    @staticmethod
    async def stop(hosts):
        for task in (tasks := [task for host in hosts for task in host.tasks]):
            task.cancel()
        await asyncio.wait(tasks)

    async def is_granted(self, rate):
        await until(lambda: self.grant == pytest.approx(rate))

    async def _report(self):
        while self.job:
            self.client.send_demand(
                switch_pb2.Demand(id=1, job=self.job, destination=self.sink, active=True)
            )
            await asyncio.sleep(0.05)


async def until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


@asynccontextmanager
async def two_senders(*switches, certs=None, job="x"):
    """Yields them once they share the sink's link."""
    addresses = [switch.address for switch in switches]
    hosts = [Host(*own, addresses, certs) for own in [("sink", None), ("a", job), ("b", "y")]]
    try:
        await hosts[1].is_granted(LINK / 2)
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
    await a.is_granted(LINK / 2)
    b.job = None
    await a.is_granted(LINK)
