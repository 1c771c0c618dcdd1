"""Which sockets a real agent takes, wherever their jobs run, and how it leaves them."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from commands import MLCC
from pairs import (
    HOSTS,
    PORTS,
    controls,
    iteration_ends,
    rank_command,
    release,
    start_mlcc,
    start_rank,
    steered_jobs,
    two_hosts,
)
from pods import WIRINGS, pods_for_jobs, sh
from rig import eventually, inside, kill
from watching import drain, on, start_sending, status

from ccp_agent.host import AVAILABLE_CONTROLS, DEFAULT_CONTROL, STATE
from mlcc_lab.testbed import SWITCH, address_of, owned_testbed
from mlcc_workloads.scenarios import Network

pytestmark = pytest.mark.kernel

RANKS = [(job, host) for job in PORTS for host in HOSTS]


@pytest.fixture
def testbed():
    with two_hosts("reno") as testbed:
        yield testbed


def names(jobs):
    return [job["name"] for job in jobs]


@pytest.mark.parametrize("wiring", WIRINGS)
def test_jobs_in_pods_take_turns(testbed, wiring):
    start_mlcc(testbed)
    for (job, host), (node, peer) in pods_for_jobs(testbed, wiring).items():
        start_rank(testbed, job, host, node=node, peer=peer)
    release(testbed)
    jobs = steered_jobs(testbed)
    assert [job["volume"] for job in jobs] == pytest.approx([24e6] * 2, rel=0.01)
    assert {link["name"] for link in status(testbed)["links"]} == {
        f"host/{host}/{way}" for host in HOSTS for way in ("up", "down")
    }


def test_sockets_are_taken_only_while_they_are_steered_and_nothing_else_is_touched(testbed):
    def become(control):
        eventually(lambda: set(controls(testbed, "h1", PORTS["a"])) == {control}, within_s=40)
        assert controls(testbed, "h1", 9000) == ["reno"]
        assert on(testbed, "h1", "cat", DEFAULT_CONTROL) == default

    def is_gone():
        left = {path.suffix for path in STATE.glob(f"{ours}.*")} - {".lock"}
        return ours not in AVAILABLE_CONTROLS.read_text().split() and not left

    default, ours = on(testbed, "h1", "cat", DEFAULT_CONTROL), f"ml_{testbed.name}_h1"
    for job, host in RANKS:
        start_rank(testbed, job, host)
    release(testbed)
    eventually(lambda: iteration_ends(testbed, "a"))
    start_sending(testbed, None, "h2", address_of("h2"), 9000, rate=200_000)
    start_mlcc(testbed, "--policy", "crux")  # so that no trial hands the sockets back
    become(ours)
    for order, control in [("pause", "reno"), ("resume", ours)]:
        on(testbed, "core", *MLCC, order, "--switch", SWITCH)
        become(control)
    for number, control in [(signal.SIGSTOP, "reno"), (signal.SIGCONT, ours)]:
        testbed.daemons["h1"].send_signal(number)
        become(control)

    kill(testbed, "h1")
    become("reno")
    eventually(is_gone)
    testbed.start_agents(["h1"])
    become(ours)
    testbed.daemons["h1"].terminate()
    assert testbed.daemons["h1"].wait() == 0
    assert set(controls(testbed, "h1", PORTS["a"])) == {"reno"}
    assert is_gone() and not list(STATE.glob(f"{ours}.*"))


def test_a_job_that_meets_no_other_keeps_its_hosts_control(testbed):
    start_mlcc(testbed)
    for host in HOSTS:
        start_rank(testbed, "a", host)
    release(testbed, 2)
    [job] = eventually(lambda: [job for job in status(testbed)["jobs"] if job["volume"]])
    assert job["volume"] == pytest.approx(24e6, rel=0.01)
    assert controls(testbed, "h1", PORTS["a"]) == ["reno"] * 8


def test_observing_changes_no_socket(testbed):
    start_mlcc(testbed, "--observe")
    for job, host in RANKS:
        start_rank(testbed, job, host)
    release(testbed)
    eventually(lambda: sum(job["period"] > 0 for job in status(testbed)["jobs"]) == 2)
    assert controls(testbed, "h1", PORTS["a"]) == ["reno"] * 8


def test_a_job_that_sets_its_title_keeps_its_name(testbed):
    start_mlcc(testbed)
    for job, host in RANKS:
        start_rank(testbed, job, host, "retitled")
    release(testbed)
    assert names(steered_jobs(testbed)) == ["a", "b"]


def test_ranks_with_no_name_are_joined_by_who_talks_to_whom(testbed):
    start_mlcc(testbed)
    for job, host in RANKS:
        given = {"MLCC_JOB": "a"} if (job, host) == ("a", "h2") else {"RANK": "0"}
        testbed.popen(host, rank_command(testbed, job, host), env=os.environ | given)
    release(testbed)
    named, unnamed = names(steered_jobs(testbed))
    assert (named, "@h1:" in unnamed) == ("a", True)


def test_the_hosts_address_may_be_on_loopback(testbed):
    for host in HOSTS:
        own = f"10.82.0.{host[1:]}"
        sh(testbed, "r1", f"ip route add {own} via {address_of(host)}")
        gateway = address_of(host)[:-1] + "1"
        script = f"ip address add {own} dev lo; ip route add 10.82.0.0/24 via {gateway} src {own}"
        sh(testbed, host, script)
    testbed.start_switch()
    testbed.start_agents(HOSTS, "--interfaces", "eth0")
    for job, host in RANKS:
        start_rank(testbed, job, host, peer=f"10.82.0.{3 - int(host[1:])}")
    release(testbed)
    assert names(steered_jobs(testbed)) == ["a", "b"]


def test_a_download_beside_many_processes_hides_no_job(testbed):
    crowd = testbed.popen(
        "h1",
        ["sh", "-c", "for i in $(seq 2000); do sleep 600 & done; echo; wait"],
        stdout=subprocess.PIPE,
    )
    crowd.stdout.readline()
    start_mlcc(testbed)
    start_sending(testbed, None, "h2", address_of("h2"), 9000)
    eventually(lambda: status(testbed)["unsteered"])
    start_sending(testbed, "train", "h2", address_of("h2"), 9001)
    assert eventually(lambda: names(status(testbed)["jobs"])) == ["train"]


MEET_ELSEWHERE = """
import socket, sys, time
store, peer, listens = sys.argv[1], sys.argv[2], sys.argv[3] == "h1"
if listens:
    meeting = socket.create_server((store, 29500)).accept()[0]
else:
    while (meeting := socket.socket()).connect_ex((store, 29500)):
        time.sleep(0.05)
data = socket.create_connection((peer, 9000))
while True:
    data.sendall(bytes(1 << 16))
"""


def test_ranks_that_meet_outside_the_managed_nics_are_joined():
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=3, link="200Mbit", nics=2), "cubic")
        testbed.start_switch()
        testbed.start_agents(HOSTS, "--interfaces", "eth0")
        testbed.await_switch(HOSTS)
        drain(testbed, "h3", address_of("h3"), 9000, count=2)
        for host, given in [("h1", {"MLCC_JOB": "a"}), ("h2", {"RANK": "1"})]:
            arguments = [address_of("h1", 1), address_of("h3"), host]
            testbed.popen(
                host, [sys.executable, "-c", MEET_ELSEWHERE, *arguments], env=os.environ | given
            )

        def senders():
            return [(j["name"], len(j["transfers"])) for j in status(testbed)["jobs"]]

        eventually(lambda: senders() == [("a", 2)])


SENDS_FROM_MPTCP = """
import socket, sys
door = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_MPTCP)
door.bind(("", 9000)), door.listen(), print(flush=True)
connection = door.accept()[0]
while True:
    connection.sendall(bytes(1 << 16))
"""


@pytest.mark.parametrize(
    "protocol", [0, socket.IPPROTO_MPTCP], ids=["plain peer", "multipath peer"]
)
def test_a_job_that_sends_from_an_mptcp_listener_is_found(testbed, protocol):
    start_mlcc(testbed)
    command, given = [sys.executable, "-c", SENDS_FROM_MPTCP], os.environ | {"MLCC_JOB": "a"}
    testbed.popen("h1", command, env=given, stdout=subprocess.PIPE).stdout.readline()
    with inside(testbed, "h2"):
        peer = socket.socket(proto=protocol)
    with peer:
        peer.connect((address_of("h1"), 9000))
        eventually(lambda: peer.recv(1 << 20) and names(status(testbed)["jobs"]) == ["a"])
