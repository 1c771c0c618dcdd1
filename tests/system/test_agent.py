"""What a real agent manages, and what the switch then shows."""

import json
import sys
import threading
import time
from collections import Counter, defaultdict
from statistics import median

import pytest
from commands import MLCC
from rig import eventually, is_steered
from watching import on, playing, start_sending, status

from ccp_agent.host import STATE
from mlcc_lab.testbed import SWITCH, address_of, owned_testbed, replay
from mlcc_lab.testbed.network import SWITCH_ADDRESS
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario

pytestmark = pytest.mark.kernel


@pytest.fixture
def testbed():
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=3, link="200Mbit"), "cubic")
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
    by_class = {queue["parent"]: queue["bytes"] for queue in queues if queue["kind"] == "bfifo"}
    return [by_class[name] for name in sorted(by_class)]


def share_sent_in_turn(arrivals, since_s):
    """Into the second rack, in the median 4 ms in which both jobs have a burst under way."""
    moments = defaultdict(Counter)
    for arrival in arrivals:
        if arrival.dst in ("h3", "h4") and arrival.start_s > since_s:
            moments[arrival.start_s][arrival.job] += arrival.size
    return median(max(both.values()) / both.total() for both in moments.values() if len(both) == 2)


@pytest.mark.parametrize("queues", [1, 4])
def test_sharded_jobs_across_an_uplink_send_in_turn(queues):
    def on_progress(done):
        """A trial may end at any time, so they are judged only while they are steered."""
        if not all(is_steered(testbed.log("switch"), rf"\d+/{name}") for name in "ab"):
            steered_at.clear()
        elif round(done * 100) > (steered_at or [0])[-1]:
            steered_at.append(round(done * 100))
            if len(steered_at) == 4:
                seen.append(status(testbed)["jobs"])
                stop.set()

    scenario = load_scenario(find_scenario("sharded-uplink"), queues=queues)
    stop, steered_at, seen = threading.Event(), [], []
    with owned_testbed() as testbed:
        testbed.build(scenario.network, "mlcc")
        times, arrivals = replay(testbed, scenario.jobs, 100, on_progress, stop=stop)
        used = [size > 10**6 for size in queued_bytes(testbed)]
    assert share_sent_in_turn(arrivals, times[0].marks_s[steered_at[0]]) > 0.7  # TCP gives 0.58
    assert [job["volume"] for job in seen[0]] == pytest.approx([54e6] * 2, rel=0.02)
    assert used == ([True, False, False, True] if queues > 1 else [])


def test_jobs_whose_claims_do_not_arrive_are_left_alone_and_the_status_says_so():
    scenario = load_scenario(find_scenario("faster-uplink"))
    with owned_testbed() as testbed:
        testbed.build(scenario.network, "mlcc")
        firewall = "add table ip t; add chain ip t c { type filter hook input priority 0; }; "
        firewall += "add rule ip t c ip saddr 10.78.1.2 udp dport 7413 drop"  # only h1's
        assert on(testbed, "h2", "nft", firewall) == ""
        with playing(testbed, scenario.jobs):
            a, b = jobs_when(
                testbed,
                lambda job: (
                    job["reason"] and any("UDP" in j["reason"] for j in status(testbed)["jobs"])
                ),
            )
    assert (
        b["reason"] == "claims from host 'h1' do not reach 'h2'; let UDP through to 10.78.2.2:7413"
    )
    assert a["steering"] == b["steering"] == "SHARE"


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
                and job["steering"] == "TURNS"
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
        testbed.build(Network(hosts=2, link="200Mbit", nics=2), "cubic")
        on(testbed, "r1", "ip", "link", "set", "to-h1e1", "down")
        testbed.start_switch()
        testbed.start_agents(["h1"])
        testbed.await_switch(["h1"])
        on(testbed, "r1", "ip", "link", "set", "to-h1e1", "up")
        start_sending(testbed, "train", "h2", address_of("h2", 1), 9000)
        links = eventually(lambda: [link["name"] for link in status(testbed)["links"]])
    assert [link for link in links if link.startswith("host/h1/")] == ["host/h1/eth1/up"]


def test_a_socket_counts_on_the_nic_that_its_packets_leave_by(testbed):
    """The main routes prefer eth0. Each job gets to ctl0 by a means that they do not show."""
    script = f"""
        ip route replace {SWITCH_ADDRESS} via {address_of("h1")[:-1]}1 dev eth0
        ip route add {SWITCH_ADDRESS} dev ctl0 metric 9
        ip route add {SWITCH_ADDRESS} dev ctl0 table 9
        ip rule add ipproto tcp dport 9001 table 9
        ip rule add fwmark 9 table 9
        nft 'add table ip t; add chain ip t c {{ type route hook output priority 0; }}'
        nft add rule ip t c tcp dport 9002 meta mark set 9
    """
    assert on(testbed, "h1", "sh", "-ec", script) == ""
    testbed.start_switch()
    testbed.start_agents(["h1"])
    start_sending(testbed, "bound", "core", SWITCH_ADDRESS, 9000, rate=10**7, device="ctl0")
    start_sending(testbed, "rule", "core", SWITCH_ADDRESS, 9001, rate=10**7)
    start_sending(testbed, "netfilter", "core", SWITCH_ADDRESS, 9002, rate=10**7)

    def counts():
        links = status(testbed)["links"]
        return {link["name"]: len(link["jobs"]) for link in links if link["jobs"]}

    eventually(lambda: counts() == {"host/h1/ctl0/up": 3, "rack/r1/up": 3})
