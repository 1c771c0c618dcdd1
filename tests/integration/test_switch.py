import asyncio
import json
import math
import re
import signal
import urllib.request

import pytest
from commands import complaint, output
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families
from switches import (
    LINK,
    Host,
    assert_still_served,
    on_the_loop,
    running_switch,
    two_senders,
    until,
)

from mlcc.client import fetch
from mlcc.rpc import open_channel
from switch_emulator.server.hosts import CALM_FROM
from switch_emulator.server.logs import MOST

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def switch():
    with running_switch("--metrics", "127.0.0.1:0") as process:
        yield process


@on_the_loop
async def test_a_silent_host_loses_its_share(switch):
    async with two_senders(switch) as (a, b):
        b.job = None
        await a.is_granted(LINK)
        hosts = (await fetch([switch.address])).hosts
        assert [host.fallback for host in hosts] == ["", "its agent is silent", ""]


@on_the_loop
async def test_grants_are_void_while_the_switch_is_frozen(switch):
    async with two_senders(switch) as (a, _):
        switch.send_signal(signal.SIGSTOP)
        await a.is_granted(math.inf)
        switch.send_signal(signal.SIGCONT)
        await a.is_granted(LINK / 2)


@on_the_loop
async def test_agents_move_to_a_standby_together_and_come_back(switch):
    async def until_all_are_with(chosen):
        while sum(host.connected for host in (await fetch([chosen.address])).hosts) < 3:
            await asyncio.sleep(0.05)
        await a.is_granted(LINK / 2)

    with running_switch() as standby:
        async with two_senders(switch, standby) as (a, b):
            switch.send_signal(signal.SIGSTOP)
            await until(lambda: not (a.client.connected or b.client.connected))
            await until_all_are_with(standby)  # also the sink, which has nothing to say
            switch.send_signal(signal.SIGCONT)
            while any(host.connected for host in (await fetch([standby.address])).hosts):
                await asyncio.sleep(0.05)
            await until_all_are_with(switch)
            switch.kill()
            await until_all_are_with(standby)


@on_the_loop
async def test_a_name_stays_text_in_the_status_and_the_metrics(switch):
    name = '[red]<b>"\\\x1b[2J\n'
    metrics = re.search(r"metrics are on (\S+)", switch.stderr.readline())[1]
    async with two_senders(switch, job=name):
        command = ["status", "--switch", switch.address]
        table = await asyncio.to_thread(output, *command)
        status = json.loads(await asyncio.to_thread(output, *command, "--json"))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = opener.open(f"http://{metrics}/metrics").read().decode()
    assert '[red]<b>"\\\\x1b[2J\\n' in table
    assert "\x1b" not in table
    assert (status["jobs"][0]["name"], status["jobs"][0]["grant"]) == (
        name,
        pytest.approx(LINK / 2),
    )
    assert [link["name"] for link in status["links"] if link["contended"]] == ["host/sink/down"]
    families = {family.name: family for family in text_string_to_metric_families(page)}
    grants = families["mlcc_job_grant_bytes_per_second"].samples
    assert [sample.labels["name"] for sample in grants] == [name, "y"]


@on_the_loop
async def test_health_and_reflection_are_served(switch):
    async with open_channel(switch.address, None) as channel:
        request = health_pb2.HealthCheckRequest(service="mlcc.v1.Switch")
        answer = await health_pb2_grpc.HealthStub(channel).Check(request)
        assert answer.status == answer.SERVING
        requests = [reflection_pb2.ServerReflectionRequest(file_containing_symbol="mlcc.v1.Switch")]
        call = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
            iter(requests)
        )
        [answer] = [answer async for answer in call]
        assert b"GetStatus" in answer.file_descriptor_response.file_descriptor_proto[0]


def test_a_second_switch_on_the_port_is_refused(switch):
    assert "the port is taken" in complaint("switch", "--listen", switch.address)


def test_status_says_when_no_switch_answers(switch):
    switch.kill()
    switch.wait()
    assert "no switch answers" in complaint("status", "--switch", switch.address)


@on_the_loop
async def test_a_large_cluster_is_calm_and_its_log_short(switch):
    async with two_senders(switch) as (a, b):
        crowd = [Host(f"h{i}", None, [switch.address], None) for i in range(CALM_FROM + 20)]
        try:
            await until(lambda: a.client.spread_s and all(h.client.connected for h in crowd))
            await assert_still_served(a, b)
        finally:
            await Host.stop(crowd)
    switch.terminate()
    assert switch.stderr.read().count("connected from") == MOST
