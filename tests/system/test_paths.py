"""Parallel uplinks and rails, on switches that hash real headers."""

import asyncio
import random
import re
import time
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address

import pytest
from commands import MLCC
from pods import replay_in_pods
from rig import eventually, inside
from watching import on, playing, status

from ccp_agent.paths import Probe, trace
from mlcc_lab.testbed import FIRST_PORT, address6_of, address_of, owned_testbed
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario

pytestmark = pytest.mark.kernel

FABRIC = {"hosts": 4, "racks": 2, "link": "200Mbit", "uplink": "200Mbit", "paths": 2}
UPLINKS = ["uplink", "uplink2"]


def endless(name, *hosts, sockets=3, nic=0):
    keys = {"pattern": "ring", "compute": "1us", "size": "50MB", "sockets": sockets}
    return JobSpec.model_validate(keys | {"name": name, "hosts": list(hosts)}).model_copy(
        update={"nics": (nic,)}
    )


def paths_of(testbed, rack_size=2):
    """Each job's from the first rack, as the switch knows them."""
    rack = [f"h{n + 1}" for n in range(rack_size)]
    return {
        job["name"]: {t["path"] for t in job["transfers"] if t["source"] in rack}
        for job in status(testbed)["jobs"]
    }


def sent(testbed):
    files = [f"/sys/class/net/{port}/statistics/tx_bytes" for port in UPLINKS]
    return list(map(int, on(testbed, "r1", "cat", *files).split()))


def carried(testbed):
    """The share of the first rack's bytes that each uplink carries now."""
    before = sent(testbed)
    time.sleep(1)
    sizes = [b - a for a, b in zip(before, sent(testbed), strict=True)]
    return [size / sum(sizes) for size in sizes]


@pytest.mark.parametrize("address", [address_of, address6_of])
def test_probes_find_both_spines_and_always_the_same_for_a_connection(address):
    with owned_testbed() as testbed:
        testbed.build(Network(**FABRIC), "cubic")
        near, far = (ip_address(address(host)) for host in ("h1", "h3"))
        probes = [Probe((near, 40000 + i), (far, 9), label=7) for i in range(32)]
        with inside(testbed, "h1"):
            first, again = (asyncio.run(trace(probes, 5)) for _ in range(2))
    assert first == again
    assert len(set(first)) == 2
    assert all(first)


def are_parted(testbed):
    return sorted(map(list, paths_of(testbed).values())) == [[1], [2]]


def start_mlcc(testbed, hosts=None):
    testbed.start_switch()
    testbed.start_agents(hosts or testbed.hosts)


@contextmanager
def running_before_mlcc(wiring="IPv4", sockets=3):
    """Two jobs that always send, and check each byte."""
    with owned_testbed() as testbed:
        testbed.build(Network(**FABRIC, ipv6=wiring == "IPv6"), "cubic")
        if in_pods := wiring in ("bridge", "vxlan"):
            replay_in_pods(testbed, wiring)
        keys = {"sockets": sockets, "nic": int(in_pods)}
        with playing(testbed, [endless("a", "h1", "h3", **keys), endless("b", "h2", "h4", **keys)]):
            eventually(lambda: sum(sent(testbed)) > 10**7)
            yield testbed


@pytest.mark.parametrize("wiring", ["IPv4", "IPv6", "bridge", "vxlan"])
def test_two_jobs_that_are_running_get_a_path_each_and_outlive_their_agents(wiring):
    with running_before_mlcc(wiring) as testbed:
        start_mlcc(testbed)
        eventually(lambda: are_parted(testbed))
        eventually(lambda: carried(testbed) == pytest.approx([0.5, 0.5], abs=0.1))
        assert not any(link["contended"] for link in status(testbed)["links"])
        eventually(lambda: is_alone_on_its_path(testbed, "h1"))
        for host in random.Random(1).sample(testbed.hosts, 4):
            (agent := testbed.daemons.pop(host)).kill()
            agent.wait()
            before = sum(sent(testbed))
            eventually(lambda before=before: sum(sent(testbed)) > before + 10**7)


def is_alone_on_its_path(testbed, host):
    """By what is on the wire."""
    counters = [
        f'add rule inet seen c iifname "to-{host}" oifname "{port}" meta length > 500 counter'
        for port in UPLINKS
    ]
    rules = [
        "add table inet seen",
        "add chain inet seen c { type filter hook forward priority 0; }",
    ]
    on(testbed, "r1", "nft", "; ".join([*rules, *counters]))
    time.sleep(1)
    listed = on(testbed, "r1", "nft", "list table inet seen")
    on(testbed, "r1", "nft", "delete table inet seen")
    less, more = sorted(map(int, re.findall(r"bytes (\d+)", listed)))
    return less < more / 20


def test_a_firewall_that_comes_later_costs_no_connection():
    with running_before_mlcc(sockets=6) as testbed:
        start_mlcc(testbed)
        eventually(lambda: are_parted(testbed))
        rules = "add table ip wall; add chain ip wall c { type filter hook forward priority 0; }"
        assert not on(testbed, "r2", "nft", f"{rules}; add rule ip wall c tcp sport > 60999 drop")
        before = sum(sent(testbed))
        eventually(lambda: sum(sent(testbed)) > before + 2 * 10**8)
        eventually(lambda: {1, 2} <= set.union(*paths_of(testbed).values()))


def test_a_connection_to_a_host_with_no_agent_keeps_its_port():
    with running_before_mlcc(sockets=6) as testbed:
        rules = "add table ip seen; add chain ip seen c { type filter hook forward priority 0; }"
        moved = "tcp sport > 60999 meta length > 500 counter"
        assert not on(testbed, "r1", "nft", f"{rules}; add rule ip seen c {moved}")
        start_mlcc(testbed, ["h1", "h2"])
        before = sum(sent(testbed))
        eventually(lambda: sum(sent(testbed)) > before + 2 * 10**8)
        assert "packets 0 " in on(testbed, "r1", "nft", "list table ip seen")


def test_jobs_of_one_socket_get_a_path_each_though_their_nics_could_fill_two():
    with owned_testbed() as testbed:
        testbed.build(Network(**FABRIC | {"uplink": "100Mbit"}), "mlcc")
        assert on(testbed, "h1", *MLCC, "run", "--choose-paths", "--", "echo", "ran") == "ran\n"
        jobs = [endless("a", "h1", "h3", sockets=1), endless("b", "h2", "h4", sockets=1)]
        with playing(testbed, jobs):
            eventually(lambda: are_parted(testbed))


def test_a_job_moves_to_the_path_that_another_has_left():
    with owned_testbed() as testbed, ExitStack() as stack:
        testbed.build(Network(**FABRIC | {"hosts": 6}), "mlcc")
        running, paths = {}, {}
        for n, name in enumerate("abc", start=1):
            job, running[name] = (
                endless(name, f"h{n}", f"h{n + 3}"),
                stack.enter_context(ExitStack()),
            )
            running[name].enter_context(playing(testbed, [job], first_port=FIRST_PORT + n))
            [paths[name]] = eventually(lambda name=name: paths_of(testbed, 3).get(name, {0}) - {0})
        assert paths["a"] != paths["b"]
        assert "moves to the path" not in testbed.log("switch")
        running["b" if paths["c"] == paths["a"] else "a"].close()
        eventually(lambda: "moves to the path" in testbed.log("switch"), 30)
        eventually(lambda: carried(testbed) == pytest.approx([0.5, 0.5], abs=0.1))


def test_a_fabric_that_ignores_ports_is_named():
    with owned_testbed() as testbed:
        testbed.build(Network(**FABRIC), "mlcc")
        on(testbed, "r1", "sh", "-c", "echo 0 >/proc/sys/net/ipv4/fib_multipath_hash_policy")
        with playing(testbed, [endless("a", "h1", "h3")]):
            eventually(lambda: paths_of(testbed).get("a") == {1})
            [warning] = status(testbed)["warnings"]
    assert "rack 'r1' find 1 of its 2 paths" in warning


def test_a_fabric_that_sprays_is_named():
    with owned_testbed() as testbed:
        testbed.build(Network(**FABRIC), "mlcc")
        rules = (
            "add table ip spray; add chain ip spray c { type filter hook prerouting priority 0; }"
        )
        on(testbed, "r1", "nft", f"{rules}; add rule ip spray c meta mark set numgen inc mod 2")
        for mark, spine in enumerate(["10.76.1.1", "10.131.1.1"]):
            route = f"ip route add 10.77.3.0/24 via {spine} table 1{mark}"
            on(testbed, "r1", "sh", "-c", f"{route}; ip rule add fwmark {mark}/1 table 1{mark}")
        with playing(testbed, [endless("a", "h1", "h3")]):
            warnings = eventually(lambda: status(testbed)["warnings"])
    assert "the fabric sprays" in warnings[0]


def test_jobs_meet_on_each_rail():
    scenario = load_scenario(find_scenario("rails"))
    rails = {
        f"rack/{r}{n}/{way}" for r in ("r1", "r2") for n in ("", "/eth1") for way in ("up", "down")
    }
    with owned_testbed() as testbed:
        testbed.build(scenario.network, "mlcc")
        with playing(testbed, scenario.jobs):
            eventually(
                lambda: {n["name"] for n in status(testbed)["links"] if n["contended"]} == rails
            )
