"""What a real agent manages, and what the switch then shows."""

import json
import sys
import time

import pytest
from commands import MLCC
from rig import eventually
from watching import on, playing, start_sending, status

from ccp_agent.host import STATE
from mlcc_lab.testbed import SWITCH, address_of, owned_testbed
from mlcc_lab.testbed.network import SWITCH_ADDRESS
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario

pytestmark = pytest.mark.kernel


@pytest.fixture
def testbed():
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=3, link="200Mbit"), None)
        yield testbed


def test_only_jobs_on_the_chosen_nic_are_scheduled_and_users_are_kept_apart(testbed):
    testbed.start_agents(["h1"], "--interfaces", "eth0")  # before the switch
    testbed.start_switch("--max-weight", "0.5")
    start_sending(testbed, "other nic", "core", SWITCH_ADDRESS, 9000)
    start_sending(testbed, "ssh", "h2", address_of("h2"), 22)
    start_sending(testbed, "train", "h2", address_of("h2"), 9001)
    start_sending(testbed, "train", "h2", address_of("h2"), 9002, user=65534)

    def jobs():
        return [(job["name"], job["user"], job["weight"]) for job in status(testbed)["jobs"]]

    eventually(lambda: len(jobs()) >= 2)
    assert jobs() == [("train", 0, 0.5), ("train", 65534, 0.5)]
    eventually(lambda: {s["cause"] for s in status(testbed)["unsteered"]} == {"nic", "port"})


def test_hosts_in_fallback_are_shown_with_the_reason(testbed):
    testbed.start_switch()
    testbed.start_agents(["h1", "h2"], "--metrics", "127.0.0.1:9100")
    testbed.await_switch(["h1", "h2"])
    assert "running already" in on(testbed, "h1", *MLCC, "agent", "--name", f"ml_{testbed.name}_h3")
    scrape = "import urllib.request as u; print(u.build_opener(u.ProxyHandler({}))"
    scrape += ".open('http://127.0.0.1:9100').read().decode())"
    assert "mlcc_agent_connected 1.0" in on(testbed, "h1", sys.executable, "-c", scrape)

    testbed.daemons.pop("h2").terminate()
    expected = ["", "its agent has left", "no agent has connected"]
    eventually(lambda: [host["fallback"] for host in status(testbed)["hosts"]] == expected)
    eventually(lambda: not list(STATE.glob(f"ml_{testbed.name}_h2.*")))


def test_observing_grants_nothing_and_saves_what_it_saw(testbed, tmp_path):
    hosts = ["h1", "h2", "h3"]
    testbed.start_switch("--observe")
    testbed.start_agents(hosts)
    jobs = [
        JobSpec(
            name='"ps"', pattern="ps", hosts=hosts[1:], server="h1", compute="0.4s", size="1MB"
        ),
        JobSpec(name="ring", pattern="ring", hosts=hosts, compute="0.25s", size="3MB"),
    ]
    with playing(testbed, jobs):
        eventually(lambda: sum(bool(job["volume"]) for job in status(testbed)["jobs"]) == 2)
        time.sleep(3)
        seen = status(testbed, "--save-scenario", tmp_path / "seen.toml")
        forecast = json.loads(on(testbed, "core", *MLCC, "savings", "--switch", SWITCH, "--json"))
    assert (forecast["simulated"], len(forecast["jobs"])) == (True, 2)
    assert not any("grant" in job for job in seen["jobs"])
    assert {job["name"] for job in seen["prediction"]["jobs"]} == {'"ps"', "ring"}
    for job, saved in zip(jobs, load_scenario(tmp_path / "seen.toml").jobs, strict=True):
        assert (saved.name, saved.pattern, saved.all_hosts) == (
            job.name,
            job.pattern,
            job.all_hosts,
        )
        assert saved.size == pytest.approx(job.size, rel=0.03)
        assert saved.compute == pytest.approx(job.compute, rel=0.3)


def jobs_when(testbed, condition):
    def both():
        jobs = status(testbed)["jobs"]
        return len(jobs) == 2 and all(map(condition, jobs)) and jobs

    return eventually(both, within_s=40)


def queued_bytes(testbed):
    """What has passed each queue of the port to h1."""
    queues = json.loads(on(testbed, "r1", "tc", "-s", "-j", "qdisc", "show", "dev", "to-h1"))
    return [queue["bytes"] for queue in queues if queue["kind"] == "bfifo"]


@pytest.mark.parametrize(
    ("name", "steering"), [("sharded", "TURNS"), ("sharded-uplink", "CLASSES")]
)
def test_sharded_jobs_are_learned_and_steered_by_the_datapath(name, steering):
    def is_steered(job):
        return job["volume"] and job["steering"] == steering

    scenario = load_scenario(find_scenario(name), queues=4)
    with owned_testbed() as testbed:
        testbed.build(scenario.network, "mlcc")
        with playing(testbed, scenario.jobs):
            first = jobs_when(testbed, is_steered)
            # A plan shows in the status before its first packet has left.
            goal = sum(queued_bytes(testbed)) + 2 * 4 * 54e6  # four iterations of each job
            eventually(lambda: sum(queued_bytes(testbed)) > goal)
            jobs = jobs_when(testbed, is_steered)
            used = [size > 10**6 for size in queued_bytes(testbed)]
    assert [job["grant"] for job in first] == pytest.approx([125e6] * 2, rel=0.1)
    assert [job["volume"] for job in jobs] == pytest.approx([54e6] * 2, rel=0.02)
    assert sum(used) == (4 if steering == "CLASSES" else 1)


def test_a_fabric_that_ignores_the_classes_is_noticed():
    scenario = load_scenario(find_scenario("sharded-uplink"))
    with owned_testbed() as testbed:
        testbed.build(scenario.network, None)
        topology = testbed.folder / "topology.toml"
        topology.write_text(topology.read_text().replace("classes = []", "classes = [16, 0]"))
        testbed.start_switch()
        testbed.start_agents(scenario.network.host_names)
        with playing(testbed, scenario.jobs):
            warnings = eventually(
                lambda: [w for w in status(testbed)["warnings"] if w.startswith("job")], within_s=60
            )
    assert "check the fabric's queues" in warnings[0]


@pytest.mark.parametrize("host", ["h2", "h3"], ids=["to a rank's host", "to another host"])
def test_uploads_are_told_from_exchanges(testbed, host):
    testbed.start_switch()
    testbed.start_agents(["h1", "h2"])
    shape = {"pattern": "ring", "hosts": ["h1", "h2"], "compute": "0.2s", "size": "4MB"}
    for port, name in enumerate("ab", start=9000):
        start_sending(testbed, name, host, address_of(host), port)
    with playing(testbed, [JobSpec(name=name, **shape) for name in "ab"]):
        jobs = jobs_when(
            testbed,
            lambda job: (
                any(transfer["side"] for transfer in job["transfers"])
                and job["volume"] == pytest.approx(4e6, rel=0.03)
                and job["steering"] in ("TURNS", "GRANTS")
            ),
        )
    assert [job["reason"] for job in jobs] == ["", ""]


def test_each_nic_is_a_link_and_a_change_of_route_is_followed(testbed):
    def links():
        return {link["name"] for link in status(testbed)["links"]}

    testbed.start_switch()
    testbed.start_agents(["h1"])
    start_sending(testbed, "train", "core", SWITCH_ADDRESS, 9000)
    eventually(lambda: "host/h1/ctl0/up" in links())
    on(testbed, "h1", "ip", "route", "delete", SWITCH_ADDRESS)
    eventually(lambda: "host/h1/up" in links() and "host/h1/ctl0/up" not in links())


def test_a_nic_that_has_just_come_up_is_not_taken_for_the_main_one():
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=2, link="200Mbit", nics=2), None)
        on(testbed, "r1", "ip", "link", "set", "to-h1e1", "down")
        testbed.start_switch()
        testbed.start_agents(["h1"])
        testbed.await_switch(["h1"])
        on(testbed, "r1", "ip", "link", "set", "to-h1e1", "up")
        start_sending(testbed, "train", "h2", address_of("h2", 1), 9000)
        links = eventually(lambda: [link["name"] for link in status(testbed)["links"]])
    assert [link for link in links if link.startswith("host/h1/")] == ["host/h1/eth1/up"]
