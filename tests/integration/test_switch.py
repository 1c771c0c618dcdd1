import asyncio
import json
import math
import signal
import urllib.request

import grpc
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
    refusal,
    running_switch,
    two_senders,
    until,
)

from mlcc.client import fetch
from mlcc.model import Plan, Steering
from mlcc.rpc import PROTOCOL, open_channel, switch_pb2, switch_pb2_grpc
from switch_emulator.decisions.intervals import SMALL_CLUSTER
from switch_emulator.server.logs import MOST

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def switch():
    with running_switch("--metrics", "127.0.0.1:0") as process:
        yield process


def metrics_of(switch):
    switch.metrics = getattr(switch, "metrics", "") or switch.stderr.readline().split()[-1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"http://{switch.metrics}/metrics").read().decode()


@on_the_loop
async def test_rivals_get_each_others_voices_with_the_relays_addresses_and_keys(switch):
    async with two_senders(switch) as (a, b):
        voices = [{voice.host: voice for voice in host.plan.voices} for host in (a, b)]
        assert [own["a"].listeners for own in voices] == [("b:7413",), ()]
        assert [own["b"].listeners for own in voices] == [(), ("a:7413",)]
        keys = [{name: voice.key for name, voice in own.items()} for own in voices]
        assert keys[0] == keys[1]
        assert len(keys[0]["a"]) == 16
        assert keys[0]["a"] != keys[0]["b"]
        [contest] = a.plan.exchange.contests
        assert [rival.voice for rival in contest.rivals] == [b.plan.own_voice]
        assert a.plan.exchange.rate == pytest.approx(LINK)


@on_the_loop
async def test_steady_jobs_are_asked_for_no_burst_and_told_nothing(switch):
    async with two_senders(switch) as (a, b):
        await asyncio.sleep(0.5)
        before = a.plans, b.plans
        await asyncio.sleep(2)
        assert (a.plans, b.plans) == before
        assert "mlcc_switch_grants_total 0.0" in metrics_of(switch)
        jobs = (await fetch([switch.address])).jobs
        assert [(job.steering, job.reason) for job in jobs] == [(Steering.TURNS, "")] * 2


@on_the_loop
async def test_jobs_whose_claims_are_lost_run_plain_until_they_arrive(switch):
    async with two_senders(switch) as (a, b):
        a.client.set_health("", ["b"])
        await a.runs_plain()
        await b.runs_plain()
        why = "claims from host 'b' do not reach 'a'; let UDP through to a:7413"
        status = await fetch([switch.address])
        assert status.jobs[0].reason == why
        assert list(status.warnings) == [f"job 'x' is not steered: {why}"]
        assert [voice.host for voice in a.plan.voices] == ["b"]
        a.client.set_health("", [])
        await a.takes_turns()
        assert not (await fetch([switch.address])).warnings


@on_the_loop
async def test_a_group_with_an_rdma_job_takes_turns(switch):
    hosts = [Host(*own, [switch.address]) for own in [("sink", None), ("a", "x"), ("b", "y")]]
    hosts[1].carrier = switch_pb2.RDMA_WRITES
    try:
        await until(lambda: {host.plan.steering for host in hosts[1:]} == {Steering.TURNS})
        assert hosts[1].plan.own_voice and hosts[1].plan.exchange.contests
    finally:
        await Host.stop(hosts)


@pytest.mark.parametrize("policy", ["slots", "crux"])
@on_the_loop
async def test_under_ceilings_a_silent_host_loses_its_share_and_a_frozen_switch_its_say(policy):
    with running_switch("--policy", policy) as switch:
        async with two_senders(switch, endless=True) as (a, b):
            switch.send_signal(signal.SIGSTOP)
            await a.is_granted(math.inf)
            switch.send_signal(signal.SIGCONT)
            await a.is_granted(LINK / 2)
            b.job = None
            await a.is_granted(LINK)
            hosts = (await fetch([switch.address])).hosts
            assert [host.fallback for host in hosts] == ["", "its agent is silent", ""]


@on_the_loop
async def test_plans_are_void_while_the_switch_is_frozen(switch):
    async with two_senders(switch) as (a, _):
        switch.send_signal(signal.SIGSTOP)
        await until(lambda: a.plan == Plan())
        switch.send_signal(signal.SIGCONT)
        await a.takes_turns()


@pytest.mark.parametrize("protocol", [0, PROTOCOL + 1])
@on_the_loop
async def test_an_agent_of_another_protocol_is_refused(switch, protocol):
    hello = switch_pb2.Hello(host="old", protocol=protocol)
    assert await refusal(switch, [switch_pb2.AgentMessage(hello=hello)]) == (
        grpc.StatusCode.FAILED_PRECONDITION,
        "the agent of host 'old' is of another release than the switch, so its jobs are not "
        "steered; upgrade them together",
    )


@on_the_loop
async def test_an_agent_takes_no_plan_from_a_switch_of_another_protocol(caplog):
    class Other(switch_pb2_grpc.SwitchServicer):
        async def Schedule(self, requests, context):
            async for _ in requests:
                yield switch_pb2.SwitchMessage(plans=[switch_pb2.Plan(job="x", steering="TURNS")])

    server = grpc.aio.server()
    switch_pb2_grpc.add_SwitchServicer_to_server(Other(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    host = Host("a", "x", [address])
    try:
        await until(lambda: "it is of another release; upgrade it and its agents" in caplog.text)
        assert (host.plans, host.client.connected) == (0, False)
    finally:
        await Host.stop([host])
        await server.stop(None)


@on_the_loop
async def test_agents_move_to_a_standby_together_and_come_back(switch):
    async def until_all_are_with(chosen):
        while sum(host.connected for host in (await fetch([chosen.address])).hosts) < 3:
            await asyncio.sleep(0.05)
        await a.takes_turns()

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
    async with two_senders(switch, job=name):
        command = ["status", "--switch", switch.address]
        table = await asyncio.to_thread(output, *command)
        status = json.loads(await asyncio.to_thread(output, *command, "--json"))
        page = metrics_of(switch)
    assert '[red]<b>"\\\\x1b[2J\\n' in table
    assert "\x1b" not in table
    assert (status["jobs"][0]["name"], status["jobs"][0]["grant"]) == (name, pytest.approx(LINK))
    assert [link["name"] for link in status["links"] if link["contended"]] == ["host/sink/down"]
    families = {family.name: family for family in text_string_to_metric_families(page)}
    grants = families["mlcc_job_grant_bytes_per_second"].samples
    assert "\x1b" not in page
    assert [sample.labels["name"] for sample in grants] == [r'[red]<b>"\\\x1b[2J\n', "y"]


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


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT] * 2)
@on_the_loop
async def test_a_stop_amid_messages_is_clean(switch, stop):
    hosts = [Host(f"h{i}", f"j{i}", [switch.address], sink="h0", endless=True) for i in range(40)]
    try:
        await until(lambda: all(host.client.connected for host in hosts))
        switch.send_signal(signal.SIGSTOP)
        await asyncio.sleep(0.25)  # so that each stream has messages waiting
        switch.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.005)
        switch.send_signal(stop)
        assert "Traceback" not in await asyncio.to_thread(switch.stderr.read)
        assert switch.wait() == 0
    finally:
        await Host.stop(hosts)


def test_a_second_switch_on_the_port_is_refused(switch):
    assert "the port is taken" in complaint("switch", "--listen", switch.address)


def test_status_says_when_no_switch_answers(switch):
    switch.kill()
    switch.wait()
    assert "no switch answers" in complaint("status", "--switch", switch.address)


@on_the_loop
async def test_a_large_cluster_reports_seldom_and_its_log_is_short(switch):
    async with two_senders(switch) as (a, b):
        crowd = [Host(f"h{i}", None, [switch.address]) for i in range(SMALL_CLUSTER + 20)]
        try:
            await until(lambda: a.client.spread_s and all(h.client.connected for h in crowd))
            await assert_still_served(a, b)
        finally:
            await Host.stop(crowd)
    switch.terminate()
    assert switch.stderr.read().count("connected from") == MOST
