"""A real switch on loopback, and the agent's real client."""

import asyncio
import math
import re
import signal
import subprocess
import time
from contextlib import asynccontextmanager

import grpc
import pytest
from commands import MLCC, complaint

from ccp_agent._switch_client import SwitchClient
from mlcc._proto import switch_pb2, switch_pb2_grpc

LINK = 1e6
LOOP = asyncio.new_event_loop()
"""One for all tests: gRPC loses events once a loop that it has used is closed."""

pytestmark = pytest.mark.timeout(30)


@pytest.fixture
def switch():
    command = [*MLCC, "switch", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        process.address = re.search(r"listening on (\S+)", process.stderr.readline())[1]
        yield process
        process.kill()


@asynccontextmanager
async def sending(switch, host, job):
    """A host whose job sends to one that has no agent. Yields its grants."""
    hello = switch_pb2.Hello(host=host, addresses=[host], link_rate=LINK)
    client, grants = SwitchClient(switch.address, lambda: hello), [math.inf]
    client.open(1, grants.append)

    async def report():
        while job:
            client.tell(switch_pb2.Demand(id=1, job=job, destination="sink", active=True))
            await asyncio.sleep(0.05)

    tasks = [asyncio.create_task(work) for work in (client.serve(), report())]
    try:
        yield grants, tasks[1]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def granted(grants, rate):
    deadline = time.monotonic() + 10
    while grants[-1] != pytest.approx(rate):
        assert time.monotonic() < deadline, grants
        await asyncio.sleep(0.01)


def with_two_senders(switch, check):
    async def main():
        async with (
            sending(switch, "sink", None),
            sending(switch, "a", "x") as (grants, _),
            sending(switch, "b", "y") as (_, other),
        ):
            await granted(grants, LINK / 2)
            await check(grants, other)

    LOOP.run_until_complete(main())


def test_a_silent_host_loses_its_share(switch):
    async def check(grants, other):
        other.cancel()
        await granted(grants, LINK)

    with_two_senders(switch, check)


def test_grants_are_void_while_the_switch_is_frozen(switch):
    async def check(grants, _):
        switch.send_signal(signal.SIGSTOP)
        await granted(grants, math.inf)
        switch.send_signal(signal.SIGCONT)
        await granted(grants, LINK / 2)

    with_two_senders(switch, check)


@pytest.mark.parametrize(
    "field", [{"weight": math.nan}, {"rate": -1}, {"job": "x" * 1000}], ids=list
)
def test_a_bad_demand_ends_only_its_own_stream(switch, field):
    async def check(grants, _):
        demand = switch_pb2.Demand(**{"job": "z", "destination": "sink", "active": True, **field})
        message = switch_pb2.AgentMessage(hello=switch_pb2.Hello(host="c"), demands=[demand])
        async with grpc.aio.insecure_channel(
            switch.address, [("grpc.enable_http_proxy", 0)]
        ) as channel:
            call = switch_pb2_grpc.SwitchStub(channel).Schedule()
            await call.write(message)
            with pytest.raises(grpc.aio.AioRpcError):
                [message async for message in call]
            assert await call.code() == grpc.StatusCode.INVALID_ARGUMENT
            assert next(iter(field)) in await call.details()
        await granted(grants, LINK / 2)

    with_two_senders(switch, check)


def test_a_second_switch_on_the_port_is_refused(switch):
    assert "the port is taken" in complaint("switch", "--listen", switch.address)
