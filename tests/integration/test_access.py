"""Whom and what the switch refuses, while it keeps serving the others."""

import math
import shutil
import stat
from dataclasses import replace

import pytest
from commands import complaint, output
from grpc import StatusCode
from switches import assert_still_served, on_the_loop, refusal, running_switch, two_senders

from mlcc.rpc import PROTOCOL, Credentials, switch_pb2

pytestmark = pytest.mark.timeout(60)


def hello(host="c", **fields):
    return switch_pb2.AgentMessage(hello=switch_pb2.Hello(host=host, protocol=PROTOCOL, **fields))


def demands(count=1, first=0, **fields):
    fields = {"job": "z", "destination": "nowhere", **fields}
    return switch_pb2.AgentMessage(
        demands=[switch_pb2.Demand(id=first + i, **fields) for i in range(count)]
    )


def report(**fields):
    return switch_pb2.AgentMessage(jobs=[switch_pb2.JobReport(job="z", **fields)])


def phases(**fields):
    return report(phases=switch_pb2.Phases(**fields))


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certs")
    output("certs", folder, "a", "b")
    output("certs", folder, "a", "c", "sink")
    return folder


@pytest.fixture(scope="module")
def switch(certs):
    with running_switch("--tls", certs / "switch") as process:
        yield process


@on_the_loop
async def test_strangers_and_impostors_are_refused(switch, certs, tmp_path):
    output("certs", tmp_path, "b")
    own, foreign = (Credentials.read(root / "hosts" / "b") for root in (certs, tmp_path))
    async with two_senders(switch, certs=certs) as senders:
        for tls, code in [
            (None, StatusCode.UNAVAILABLE),
            (replace(own, certificate=None, key=None), StatusCode.UNAVAILABLE),
            (replace(foreign, authority=own.authority), StatusCode.UNAVAILABLE),
            (Credentials.read(certs / "switch"), StatusCode.PERMISSION_DENIED),
            (Credentials.read(certs / "hosts" / "c"), StatusCode.PERMISSION_DENIED),
            (Credentials.read(certs / "operator"), StatusCode.PERMISSION_DENIED),
        ]:
            assert (await refusal(switch, [hello("b")], tls))[0] == code
        await assert_still_served(*senders)


@on_the_loop
async def test_absurd_messages_are_refused(switch, certs):
    tls, Span = Credentials.read(certs / "hosts" / "c"), switch_pb2.Span
    async with two_senders(switch, certs=certs) as senders:
        for messages, reason in [
            ([demands()], "hello.host"),
            ([hello(nics=[switch_pb2.Nic(name="eth0", rate=math.inf)])], "rate is inf"),
            ([hello(addresses=["x" * 999])], "length of an address"),
            ([hello(), demands(weight=math.nan)], "weight is nan"),
            ([hello(), demands(rate=-1)], "rate is -1"),
            ([hello(), demands(volume=2**63)], "volume"),
            ([hello(), demands(period=1e300)], "period"),
            ([hello(), demands(job="x" * 999)], "length of job"),
            ([hello(), phases(sizes=[1], silences=[])], "number of phases.silences"),
            ([hello(), phases(sizes=[1], silences=[math.nan])], "silence is nan"),
            ([hello(), phases(sizes=[1] * 3000, silences=[1] * 3000)], "number of phases.sizes"),
            ([hello(nics=[switch_pb2.Nic(name="eth0", share=2)])], "share is 2"),
            ([hello(), hello("b")], "hello.host may not change"),
            (
                [hello(), report(samples=[Span(start=1e9, seconds=1, iterations=1)])],
                "sample's size",
            ),
            ([hello(), report(bursts=[Span(start=math.nan)])], "start is nan"),
            ([hello(), demands(5000)], "number of demands"),
            ([hello(), demands(3000), demands(3000, first=3000)], "more than 4096 transfers"),
            (
                [hello(), *[switch_pb2.AgentMessage(closed=range(5000))] * 100_000],
                "a second",
            ),
        ]:
            assert reason in (await refusal(switch, messages, tls))[1]
        code, _ = await refusal(switch, [hello(), demands(job="x" * 9_000_000)], tls)
        assert code == StatusCode.RESOURCE_EXHAUSTED
        await assert_still_served(*senders)


def test_an_operator_can_see_the_status(switch, certs):
    assert "Policy mlcc" in output(
        "status", "--switch", switch.address, "--tls", certs / "operator"
    )


def test_beyond_loopback_the_switch_needs_tls_or_leave():
    assert "--insecure" in complaint("switch", "--listen", "0.0.0.0:0")


def test_keys_are_private_and_a_mixed_up_folder_is_explained(certs, tmp_path):
    assert {stat.S_IMODE(key.stat().st_mode) for key in certs.rglob("key.pem")} == {0o600}
    shutil.copytree(certs / "switch", tmp_path, dirs_exist_ok=True)
    shutil.copy(certs / "operator" / "key.pem", tmp_path)
    assert "key values mismatch" in complaint("switch", "--tls", tmp_path)
    assert "is not a host name" in complaint("certs", tmp_path, "../x")
