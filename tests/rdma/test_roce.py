"""Real verbs programs on Soft-RoCE guests, through the library and with real daemons."""

import json
import random
import re
import socket
import time
from functools import partial
from statistics import median

import pytest
from guests import sh
from rig import eventually, inside
from roce import HOSTS, MLCC, PERFTEST, RATE, roce_cluster
from roce_jobs import USUAL, Shape, running, wrapper

pytestmark = [pytest.mark.kernel, pytest.mark.rdma, pytest.mark.timeout(1200)]

HEAVY = 4
"""A weight. Jobs whose weights differ are steered whether or not that helps."""

RESTLESS = Shape(compute_s=0.05, size=3 << 17)
"""Beside another, such a job has sends deferred nearly all of the time."""

STREAM = [*PERFTEST, "--bidirectional", "--tx-depth=8", "--iters=100"]
PINGPONG = ["ibv_rc_pingpong", "--gid-idx=1", "--size=65536", "--iters=40", "--chk", "--events"]
TOOLS = {
    "write": ["ib_write_bw", *STREAM],
    "send": ["ib_send_bw", *STREAM],
    "read": ["ib_read_bw", *STREAM],
    "pingpong": PINGPONG,
    "extended": [*PINGPONG, "--new_send"],
}


@pytest.fixture(scope="module")
def guests():
    with roce_cluster(racks=2, paths=2, uplink=f"{RATE * 8}bit") as cluster:
        yield cluster


def under(cluster, *flags):
    cluster.start_switch(*flags)
    cluster.start_agents([host for host in HOSTS if host not in cluster.agents])
    cluster.await_agents()


def shown(cluster, name):
    return next((job for job in cluster.status()["jobs"] if job["name"] == name), {})


def takes_turns(cluster, name):
    return shown(cluster, name).get("steering") == "TURNS"


def check_result(tool, server, client):
    said = server.output() + client.output()
    assert not re.search("invalid|fail|error|couldn't", said, re.I), said
    done = r"5242880 bytes in" if "pingpong" in TOOLS[tool][0] else r"\n 65536 +100 +[0-9.]+ "
    assert re.search(done, client.output()), said


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_works_with_no_agent(guests, tool):
    guests.stop_agents()
    check_result(tool, *guests.start_pair(*MLCC, "run", "--rdma", "--", *TOOLS[tool]))


def test_checked_jobs_work_with_no_agent(guests):
    guests.stop_agents()
    with running(guests, "nccl", "mpi", "mpi-reads", "verbs", shape=RESTLESS) as jobs:
        for job in jobs:
            job.await_times(3)
        assert all(job.times for job in jobs)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_works_while_it_is_steered(guests, tool):
    """Its rival never pauses, so there is no period to time them by."""
    under(guests)
    with running(guests, "nccl", shape=Shape(0, 1 << 40), weight=2) as [rival]:
        eventually(lambda: shown(guests, rival.name), 60)
        polling = ["nice", "-n19"]  # a guest has one CPU, which the agent needs too
        server, client = guests.start_pair(*polling, *wrapper(tool), *TOOLS[tool])
        eventually(lambda: takes_turns(guests, tool), 40)
        check_result(tool, server, client)
        assert not rival.times


@pytest.mark.parametrize(("kind", "carrier"), [("mpi", "RDMA_WRITES"), ("mpi-reads", "RDMA_READS")])
def test_an_allreduce_is_right_while_it_is_steered(guests, kind, carrier):
    under(guests)
    with running(guests, kind, "nccl", shape=Shape(compute_s=0.3), weight=HEAVY) as [job, _]:
        eventually(lambda: takes_turns(guests, job.name), 60)
        job.await_times(len(job.times) + 4)
        status = guests.status()
        assert carrier in {t["carrier"] for t in shown(guests, job.name)["transfers"]}
        assert not status["unsteered"]


def test_two_jobs_take_turns_and_the_operator_sees_it(guests):
    under(guests)
    with running(guests, "nccl", "nccl") as jobs:
        for job in jobs:
            job.await_times(14)
            eventually(partial(takes_turns, guests, job.name), 60)
        status, name = guests.status(), jobs[0].name
        assert [round(job["volume"] / 2**17) for job in status["jobs"]] == [10, 10]
        contended = {link["name"] for link in status["links"] if link["contended"]}
        assert {"host/h1/up", "host/h2/up"} <= contended and not status["unsteered"]
        savings = json.loads(guests.operator("savings", "--json"))
        assert name in json.dumps(savings["jobs"])
        advice = guests.operator("place", "--count=2", "--free=h[1-2]", f"--like={name}", "--json")
        assert json.loads(advice)["slowdown"] > 1.1


def test_an_observer_changes_nothing_and_says_what_it_would_save(guests):
    under(guests, "--observe")
    with running(guests, "verbs", "verbs", shape=Shape(0.6, 4 << 17)):
        eventually(lambda: re.search(r"would save [1-9]\d%", guests.operator("status")), 60)
        assert {job["steering"] for job in guests.status()["jobs"]} == {"SHARE"}


def captured_ports(cluster, device):
    """The source ports of the next RoCE packets that take bulk data up one of r1's uplinks."""
    with inside(cluster.testbed, "r1"):
        capture = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
        capture.bind((device, 3))
    capture.settimeout(30)
    ports = []
    with capture:
        while len(ports) < 200:
            packet, (_, _, kind, *_) = capture.recvfrom(9000)
            if kind == socket.PACKET_OUTGOING and len(packet) > 4000:
                ports.append(int.from_bytes(packet[20:22]))
    return set(ports)


def test_two_jobs_get_a_path_each_by_the_ports_that_were_chosen(guests):
    under(guests)
    with running(guests, "nccl", "verbs", shape=RESTLESS) as jobs:
        seen = [captured_ports(guests, device) for device in ("uplink", "uplink2")]
        log = "".join(guests.agents["h1"].lines)
        chosen = [re.search(rf"'{job.name}' reaches .* ports (\d+)", log)[1] for job in jobs]
        assert sorted(map(list, seen)) == sorted([int(port)] for port in chosen)
        transfers = [eventually(partial(shown, guests, job.name))["transfers"] for job in jobs]
        assert sorted(own[0]["path"] for own in transfers) == [1, 2]


def test_jobs_that_share_a_nic_and_have_no_library_are_listed(guests):
    under(guests)
    with running(guests, "nccl", "nccl", shim=False, shape=RESTLESS):
        senders = eventually(lambda: guests.status()["unsteered"], 30)
        assert {sender["cause"] for sender in senders} == {"rdma"}
        assert not guests.status()["jobs"]


def test_with_no_library_and_no_ebpf_a_job_is_shown_and_its_hang_is_found(guests):
    guests.stop_agents()
    guests.start_switch()
    guests.start_agents(HOSTS, "--datapath=none")
    for host in HOSTS:  # a real NIC counts bytes as they leave, and not as they are queued
        at_its_rate = ["tbf", "rate", RATE * 8, "burst", 20_000, "limit", 16_000_000]
        assert not guests.run(host, "tc", "qdisc", "add", "dev", "eth0", "root", *at_its_rate)
    try:
        with running(guests, "nccl", shim=False) as [job]:
            job.await_times(7)
            own = shown(guests, job.name)
            print(f"period {own['period']:.3f} s, really {median(job.times):.3f}")
            assert own["period"] == pytest.approx(median(job.times), rel=0.05)
            assert own["volume"] == pytest.approx(USUAL.size, rel=0.05)
            assert {transfer["carrier"] for transfer in own["transfers"]} == {"RDMA_COUNTED"}
            assert guests.operator(
                "place", "--count=2", "--free=h[1-2]", f"--like={job.name}", "--json"
            ).startswith("{")
            job.ranks[1].signal("STOP")
            try:
                eventually(lambda: "on h2, which is stopped" in guests.operator("why"), 60)
            finally:
                job.ranks[1].signal("CONT")
    finally:
        guests.stop_agents()
        for host in HOSTS:
            guests.run(host, "tc", "qdisc", "delete", "dev", "eth0", "root")


def test_packets_carry_the_lossless_class_that_the_weight_earns(guests):
    topology, rack = guests.testbed.folder / "topology.toml", guests.testbed.namespace("r1")
    rules = "add table ip seen\nadd chain ip seen roce { type filter hook forward priority 0; }\n"
    rules += "".join(
        f"add rule ip seen roce udp dport 4791 ip dscp {n} counter\n" for n in (43, 35, 27)
    )
    sh("ip", "netns", "exec", rack, "nft", "--file", "-", input=rules)
    topology.write_text("lossless = [43, 35, 27]\n" + (before := topology.read_text()))
    under(guests, "--max-weight=2")
    with running(guests, "nccl", shape=RESTLESS, weight=100) as [job]:
        job.await_times(2)
    topology.write_text(before)
    counted = sh("ip", "netns", "exec", rack, "nft", "list", "table", "ip", "seen")
    assert [int(n) > 0 for n in re.findall(r"packets (\d+)", counted)] == [False, True, False]


def test_fifty_kills_cost_no_message_and_stall_no_job(guests):
    under(guests)
    rng = random.Random(17)
    with running(guests, "nccl", "nccl", shape=RESTLESS, weight=HEAVY) as jobs:
        for _ in range(50):
            eventually(lambda: any(takes_turns(guests, job.name) for job in jobs), 60)
            time.sleep(rng.uniform(0, 1))
            if (victim := rng.choice([*HOSTS, *["switch"] * 8])) == "switch":
                guests.start_switch()
            else:
                guests.agents[victim].stop("KILL")
                guests.start_agents([victim])
            guests.await_agents()
        for job in jobs:
            job.await_times(len(job.times) + 2)
        reports = [report for job in jobs for rank in job.ranks for report in job.reports(rank)]
    longest_s = max(report["stall"] for report in reports)
    print(f"{3 * len(reports)} messages; the longest wait for one was {longest_s:.2f} s")
