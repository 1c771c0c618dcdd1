"""Three switches on a real etcd, with hosts that run the agent's real client."""

import asyncio
import json
import signal
from contextlib import ExitStack, asynccontextmanager

import pytest
import tomli_w
from commands import complaint, output
from etcd import free_addresses, running_etcd, switch_of
from switches import Host, advantage, on_the_loop, running_switch, until

from mlcc.client import call, fetch
from mlcc.model import Topology
from mlcc.rpc import switch_pb2
from switch_emulator.etcd import Etcd, Member

RACKS = [f"r{i}" for i in range(16)]
HOSTS = {rack: [f"{rack}{end}" for end in ("a", "b", "sink")] for rack in RACKS}


@pytest.fixture
def cluster(tmp_path):
    racks = [{"name": rack, "uplink": "1Gbit", "hosts": hosts} for rack, hosts in HOSTS.items()]
    (tmp_path / "topology.toml").write_text(tomli_w.dumps({"rack": racks}))
    with running_etcd(tmp_path) as etcd, ExitStack() as stack:
        flags = ["--etcd", etcd.address, "--topology", tmp_path / "topology.toml"]
        switches = [
            stack.enter_context(
                running_switch("--listen", address, "--state", tmp_path / address, *flags)
            )
            for address in free_addresses(3)
        ]
        yield etcd, switches


@asynccontextmanager
async def senders(addresses):
    """In each rack, two that share the link of its sink."""
    hosts = [
        Host(f"{rack}{end}", job and f"{rack}{job}", addresses, None, f"{rack}sink")
        for rack in RACKS
        for end, job in (("a", "x"), ("b", "y"), ("sink", None))
    ]
    try:
        sending = [host for host in hosts if host.job]
        await until_all(sending, steered=True)
        yield sending
    finally:
        await Host.stop(hosts)


async def until_all(hosts, *, steered):
    await until(lambda: all(bool(host.plan.voices) == steered for host in hosts))


async def own_hosts(switch):
    status = await call([switch.address], None, "GetStatus", switch_pb2.StatusRequest())
    return {host.name for host in status.hosts if host.connected}


async def until_divided(switches):
    """Returns each one's hosts, once none has to move: a switch listens before it has joined."""
    due = {switch.address: set() for switch in switches}
    for rack, hosts in HOSTS.items():
        due[switch_of(rack, due)].update(hosts)
    shares = list(due.values())
    assert sum(map(bool, shares)) >= 2
    async with asyncio.timeout(20):
        while [await own_hosts(switch) for switch in switches] != shares:
            await asyncio.sleep(0.1)
    return shares


@on_the_loop
async def test_any_switch_shows_and_controls_the_whole_cluster(cluster):
    _, switches = cluster
    async with senders([switches[0].address]) as hosts:
        shares = await until_divided(switches)
        await until_all(hosts, steered=True)
        for switch in switches:
            status = await fetch([switch.address])
            assert sum(host.connected for host in status.hosts) == 3 * len(RACKS)
            assert len(status.jobs) == 2 * len(RACKS)
            [link] = [link for link in status.links if link.name == "host/r3sink/down"]
            assert [status.jobs[i].name for i in link.jobs] == ["r3x", "r3y"]
        stranger = next(s for s, own in zip(switches, shares, strict=True) if "r0a" not in own)
        flag = f"--switch={stranger.address}"
        await asyncio.to_thread(output, "weight", "r0x", "3", flag)
        await until(lambda: advantage(*hosts[:2]) == 3)
        savings = json.loads(await asyncio.to_thread(output, "savings", "--json", flag))
        assert len(savings["jobs"]) == 2 * len(RACKS)
        assert "no job 'z'" in await asyncio.to_thread(complaint, "pause", "z", flag)
        await asyncio.to_thread(output, "pause", flag)
        await until_all(hosts, steered=False)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
@on_the_loop
async def test_the_others_take_over_with_the_operators_orders(cluster, fault):
    _, switches = cluster
    addresses = [switch.address for switch in switches]
    async with senders(addresses) as hosts:
        shares = await until_divided(switches)
        lost = next(s for s, own in zip(switches, shares, strict=True) if "r0a" in own)
        await asyncio.to_thread(output, "weight", "r0x", "3", f"--switch={lost.address}")
        await until(lambda: advantage(*hosts[:2]) == 3)
        epoch = hosts[0].client.epoch
        lost.send_signal(fault)
        await hosts[0].runs_plain()
        await until(lambda: advantage(*hosts[:2]) == 3)
        await until_all(hosts[2:], steered=True)
        assert hosts[0].client.epoch > epoch
        if fault == signal.SIGSTOP:
            lost.send_signal(signal.SIGCONT)
            while "r0a" not in await own_hosts(lost):
                await asyncio.sleep(0.1)
            await until_divided(switches)
            await until(lambda: advantage(*hosts[:2]) == 3)


@on_the_loop
async def test_without_etcd_all_run_plain_and_are_told_why(cluster):
    etcd, switches = cluster
    async with senders([switches[0].address]) as hosts:
        etcd.send_signal(signal.SIGSTOP)
        await until_all(hosts, steered=False)
        assert "without etcd" in (await fetch([switches[0].address])).warnings[0]
        flag = f"--switch={switches[0].address}"
        assert "etcd fails" in await asyncio.to_thread(complaint, "pause", flag)
        etcd.send_signal(signal.SIGCONT)
        await asyncio.sleep(1)
        await asyncio.to_thread(output, "resume", flag)
        await until_all(hosts, steered=True)


@on_the_loop
async def test_a_switch_learns_of_the_others_hosts_also_after_etcd_was_away(tmp_path):
    with running_etcd(tmp_path) as etcd:
        one, other = (Member(Etcd([etcd.address], None, None), name, Topology()) for name in "ab")
        other.on_hosts = (known := {}).update
        tasks = [asyncio.create_task(member.serve()) for member in (one, other)]
        await until(lambda: other.others)
        one.publish_host("h1", ["10.0.0.1"])
        await until(lambda: known)
        etcd.send_signal(signal.SIGSTOP)
        await until(lambda: other.warning)
        etcd.send_signal(signal.SIGCONT)
        await until(lambda: not other.warning)
        one.publish_host("h2", ["10.0.0.2"])
        await until(lambda: known == {"10.0.0.1": "h1", "10.0.0.2": "h2"})
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--etcd", "nowhere"], "is not HOST:PORT"),
        (["--etcd", "127.0.0.1:1", "--listen", "127.0.0.1:0"], "this one's port"),
        (["--advertise", "a:1"], "add --etcd"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, problem):
    assert problem in complaint("switch", *flags)
