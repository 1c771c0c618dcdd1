"""The agent's jobs and transfers, between the datapath in user space and a switch's messages."""

import asyncio
import math
import os
import subprocess
import time
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from toy_host import Burst, Host, Numbers, Progress

from ccp_agent import FlowInfo
from ccp_agent.control import SwitchClient
from ccp_agent.host import Nics
from ccp_agent.host import nics as nics_module
from ccp_agent.host import rdma as rdma_module
from ccp_agent.shaping.datapaths import KernelJobs
from ccp_agent.shaping.jobs import KEEP_S, Jobs
from ccp_agent.shaping.transfer import Route, Sums
from mlcc.model import EVERYONE, MAX_PEERS, Cause, Grant, Job, Plan, Steering
from mlcc.rpc import PROTOCOL, grant_to_wire, switch_pb2

MB = 1_000_000
ROUTE = Route(Job("train"), "10.0.0.2", outlasted=False)


class Agent:
    def __init__(self, sockets):
        self.host, self.client = Host(), SwitchClient(switch_pb2.Hello)
        self.jobs = Jobs(KernelJobs(self.host, Numbers()), self.client)
        self.sockets = self.host.sockets[:sockets]
        for socket in self.sockets:
            self.transfer = self.jobs.add_socket(socket.sid, os.getpid(), ROUTE, 0.9)
        self.job = self.jobs.find(0, "train")
        self.events = 0

    def iterate(self, count, burst_s, silence_s):
        for _ in range(count):
            for socket in self.sockets:
                socket.write(MB // len(self.sockets))
            self.host.advance(burst_s)
            for socket in self.sockets:
                socket.drain(step=0)
            self.host.advance(silence_s)
            self.read()

    def read(self):
        for event in self.host.read(Burst, Progress):
            self.events += 1
            if isinstance(event, Burst):
                self.job.monitor.start_burst(event.at_us / 1e6, event.silence_us / 1e6, event.acked)
            else:
                busy = bool(event.busy_sockets)
                self.transfer.on_progress(event.at_us / 1e6, event.acked, event.job_acked, busy)
        self.jobs.update(self.host.now)

    def message(self):
        self.client._add_pending(message := switch_pb2.AgentMessage())
        return message

    def receive(self, **fields):
        self.client._handle(switch_pb2.SwitchMessage(**fields))


@pytest.fixture
def agent_with(monkeypatch):
    """Its clock is the toy host's."""

    def make(sockets):
        agent = None
        monkeypatch.setattr(time, "monotonic", lambda: agent.host.now if agent else 1.0)
        return (agent := Agent(sockets))

    return make


@pytest.mark.parametrize(("busy_share", "has_rested"), [(0, True), (0.5, True), (0.97, False)])
def test_side_traffic_that_pauses_as_an_exchange_does_has_rested(
    agent_with, busy_share, has_rested
):
    transfer, now = agent_with(1).transfer, time.monotonic()
    transfer.sums = Sums(sending=3 * busy_share)
    assert not transfer.has_rested(now + 1)
    assert transfer.has_rested(now + 3) == has_rested


def test_the_work_for_a_burst_does_not_grow_with_its_sockets(agent_with):
    events = []
    for sockets in (1, 8):
        agent = agent_with(sockets)
        agent.iterate(100, 0.005, 0.005)
        events.append(agent.events)
    assert events[0] == events[1] < 120


def test_short_bursts_are_summarised_and_their_phases_sent_once(agent_with):
    agent = agent_with(2)
    agent.iterate(300, 0.005, 0.005)
    [demand], [report] = (message := agent.message()).demands, message.jobs
    assert (demand.summary, demand.sockets, demand.volume) == (True, 2, MB)
    assert (list(report.phases.sizes), report.period) == ([MB], pytest.approx(0.01))
    agent.iterate(100, 0.005, 0.005)
    assert not agent.message().jobs[0].HasField("phases")


def test_a_grant_is_paced_as_payload_and_ignored_under_a_plan(agent_with):
    async def story():
        agent = agent_with(1)
        agent.iterate(4, 0.1, 0.2)
        assert not agent.message().demands[0].summary
        agent.receive(grants=[switch_pb2.Grant(id=1, rate=1e7)])
        [socket] = agent.sockets
        socket.write(MB)
        assert (socket.paced, socket.pacing_rate) == (1, 9e6)
        agent.job.follow(Plan(Steering.SHARE))
        socket.ack()
        assert (socket.paced, agent.message().demands[0].summary) == (0, True)

    asyncio.run(story())


def test_a_job_ends_a_while_after_its_last_socket(agent_with):
    agent = agent_with(1)
    agent.iterate(4, 0.1, 0.2)
    agent.message()
    agent.transfer.sids.clear()
    assert agent.jobs.update(agent.host.now + KEEP_S - 1) == []
    assert agent.jobs.update(agent.host.now + KEEP_S + 1) == [ROUTE.job]
    assert list(agent.message().closed) == [1]


def test_a_job_ends_at_once_when_its_process_has_too(agent_with):
    agent = agent_with(1)
    (child := subprocess.Popen(["true"])).wait()
    agent.transfer.sids.clear()
    agent.transfer.pids = {child.pid}
    assert agent.jobs.update(agent.host.now) == [ROUTE.job]


def test_a_report_has_the_bursts_and_laps_since_the_last(agent_with):
    agent = agent_with(1)
    agent.iterate(4, 0.1, 0.2)
    report = agent.message().jobs[0]
    assert (report.bursts[-1].size, report.bursts[-1].seconds) == (MB, pytest.approx(0.1))
    assert [(lap.size, lap.seconds) for lap in report.samples] == [(MB, pytest.approx(0.3))] * 2
    agent.iterate(400, 0.001, 0.003)
    left_out, *bursts = agent.message().jobs[0].bursts
    assert (left_out.size, len(bursts)) == (0, 63)
    assert left_out.start + left_out.seconds == pytest.approx(bursts[0].start)


def test_jobs_beyond_the_datapaths_room_are_left_alone(agent_with):
    jobs = agent_with(1).jobs
    added = [jobs.add_socket(2, 1, ROUTE._replace(job=Job(str(i))), 1) for i in range(128)]
    assert [transfer is None for transfer in added] == [False] * 127 + [True]


def flow(local="10.0.0.1", remote="10.0.0.2", port=5000, mss=1448):
    return FlowInfo(1, 10, mss, (ip_address(local), 40000), (ip_address(remote), port))


def test_the_flags_exempt_ports_and_nics():
    def exemption(nics, info):
        return nics.exemption(info.local, info.remote, "eth0")

    nics = Nics(ignored_ports=frozenset([22]))
    assert [exemption(nics, flow(port=port)) for port in (22, 23)] == [Cause.PORT, None]
    assert exemption(Nics(frozenset(["eth1"])), flow()) == Cause.NIC


@pytest.mark.parametrize(
    ("physical", "info", "on_the_wire"),
    [(False, flow(), 1514), (True, flow(), 1538), (True, flow("fd::1", "fd::2", mss=1428), 1538)],
)
def test_a_physical_link_also_carries_the_framing(monkeypatch, physical, info, on_the_wire):
    monkeypatch.setattr(nics_module, "_is_hardware", lambda name: physical)
    nics = Nics()
    nics.refresh()
    assert nics.payload_share(info) == info.mss / on_the_wire


def test_nics_are_the_ports_that_reach_hardware(monkeypatch, tmp_path):
    """A bond under a VLAN, a NIC that reports no speed, and a container's bridge and veth."""
    layers = {"bond0": "bonding lower_e0 lower_e1", "bond0.7": "lower_bond0", "docker0": "lower_v0"}
    for name, entries in (layers | dict.fromkeys(["e0", "e1", "ens5"], "device")).items():
        for entry in entries.split():
            (tmp_path / name / entry).mkdir(parents=True)
    speeds = dict.fromkeys(["e0", "e1", "docker0", "v0"], 10_000) | {"ens5": 0}
    speeds |= {"bond0": 20_000, "bond0.7": 20_000}
    stats = {name: SimpleNamespace(isup=True, speed=speed) for name, speed in speeds.items()}
    addresses = {"bond0.7": ["10.0.0.1"], "ens5": ["10.1.0.1"], "docker0": ["172.17.0.1"]}
    monkeypatch.setattr(nics_module, "INTERFACES", tmp_path)
    monkeypatch.setattr(nics_module.psutil, "net_if_stats", lambda: stats)
    monkeypatch.setattr(nics_module, "_addresses", lambda: addresses)
    (nics := Nics()).refresh()
    assert [nic[:2] for nic in nics.managed] == [("bond0", 2.5e9), ("ens5", 0)]
    del addresses["bond0.7"]
    nics.refresh()
    assert nics.link_rate() == 0


def test_a_job_with_many_peers_is_merged_but_not_for_its_control_traffic(agent_with):
    agent = agent_with(1)
    routes = [ROUTE._replace(destination=f"10.0.1.{i}") for i in range(MAX_PEERS + 1)]
    transfers = [agent.jobs.add_socket(100 + i, os.getpid(), r, 0.9) for i, r in enumerate(routes)]
    for transfer in transfers:
        transfer.announced, transfer.carried = True, 1000 * MB
    transfers[0].carried = MB
    assert agent.job.merge_if_wide() == []
    transfers[0].carried = 500 * MB
    assert agent.job.merge_if_wide() == [agent.transfer, *transfers]
    merged = {agent.jobs.add_socket(100 + i, os.getpid(), r, 0.9) for i, r in enumerate(routes)}
    assert [transfer.route.destination for transfer in merged] == [EVERYONE]


def test_a_switch_that_has_been_replaced_is_not_obeyed():
    class Call:
        def __init__(self, epoch):
            self.messages = [
                switch_pb2.SwitchMessage(protocol=PROTOCOL, epoch=epoch, grants=[grant])
            ]

        async def __aiter__(self):
            for message in self.messages:
                yield message

        def __call__(self):
            return self

        def cancel(self):
            pass

        stream_stream = unary_unary = lambda self, *names, **options: self

    client, grant, rates = SwitchClient(switch_pb2.Hello), grant_to_wire(1, Grant(5)), []
    client.open_transfer(1, lambda grant: rates.append(grant.rate))
    asyncio.run(client.converse(Call(7), lambda: None))
    assert asyncio.run(client.converse(Call(6), lambda: None)) == "another has taken its place"
    assert rates == [5, math.inf]


def test_a_pods_virtual_function_counts_on_the_nic_that_it_is_part_of(tmp_path, monkeypatch):
    for name in ("INTERFACES", "BUS"):
        monkeypatch.setattr(nics_module, name, tmp_path / name)
    monkeypatch.setattr(rdma_module, "RDMA_DEVICES", devices := tmp_path / "infiniband")
    nics = Nics()
    nics.managed = [SimpleNamespace(name="eth1")]
    for number, parent in enumerate(["eth1", "eth2"]):
        (function := tmp_path / f"BUS/0000:3b:00.{number}").mkdir(parents=True)
        (function / "physfn/net" / parent).mkdir(parents=True)
        (port := devices / f"mlx5_{number}/ports/1").mkdir(parents=True)
        (port / "link_layer").write_text("Ethernet\n")
        (port.parents[1] / "device").symlink_to(function)
        (port / "counters").mkdir()
        (port / "counters/port_xmit_data").write_text("250\n")
        (port / "counters/link_downed").write_text("2\n")
    [port] = rdma_module.rdma_ports(nics)
    assert (port, port.sent(), port.events()["flap"]) == (("mlx5_0/1", "eth1"), 1000, 2)
    assert (nics.parent("0000:3b:00.1"), nics.parent("")) == ("", "")
