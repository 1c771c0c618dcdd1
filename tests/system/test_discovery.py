"""Which sockets a real agent takes, wherever their jobs run, and how it leaves them."""

import os
import subprocess

import pytest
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
from rig import eventually, kill
from watching import on, start_sending, status

from ccp_agent.host import AVAILABLE_CONTROLS, DEFAULT_CONTROL, STATE
from mlcc_lab.testbed import address_of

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


def test_running_jobs_are_taken_and_handed_back_and_nothing_else_is_touched(testbed):
    def seen():
        assert controls(testbed, "h1", 9000) == ["reno"]
        assert on(testbed, "h1", "cat", DEFAULT_CONTROL) == default
        return set(controls(testbed, "h1", PORTS["a"]))

    default, ours = on(testbed, "h1", "cat", DEFAULT_CONTROL), f"ml_{testbed.name}_h1"
    for job, host in RANKS:
        start_rank(testbed, job, host)
    release(testbed)
    eventually(lambda: iteration_ends(testbed, "a"))
    start_mlcc(testbed)
    assert names(steered_jobs(testbed)) == ["a", "b"]
    start_sending(testbed, None, "h2", address_of("h2"), 9000)
    eventually(lambda: "no-job" in [sender["cause"] for sender in status(testbed)["unsteered"]])
    assert seen() == {ours}

    kill(testbed, "h1")
    testbed.start_agents(["h1"])
    eventually(lambda: "sends to" in testbed.log("h1"))
    testbed.daemons["h1"].terminate()
    assert testbed.daemons["h1"].wait() == 0
    assert seen() == {"reno"}
    assert ours not in AVAILABLE_CONTROLS.read_text().split()
    assert not list(STATE.glob(f"{ours}.*"))


def test_observing_changes_no_socket(testbed):
    start_mlcc(testbed, "--observe")
    for host in HOSTS:
        start_rank(testbed, "a", host)
    release(testbed, 2)
    [job] = eventually(lambda: [job for job in status(testbed)["jobs"] if job["volume"]])
    assert job["volume"] == pytest.approx(24e6, rel=0.01)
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
