"""Parallel uplinks and rails, on switches that hash real headers."""

import asyncio
import sys
import time
from contextlib import ExitStack
from ipaddress import ip_address

import pytest
from commands import MLCC
from rig import eventually, inside
from watching import on, playing, status

from ccp_agent.paths import Probe, trace
from mlcc_lab.testbed import FIRST_PORT, address6_of, address_of, owned_testbed
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario

pytestmark = pytest.mark.kernel

FABRIC = {"hosts": 4, "racks": 2, "link": "200Mbit", "uplink": "200Mbit", "paths": 2}


def endless(name, *hosts, sockets=3):
    keys = {"pattern": "ring", "compute": "1us", "size": "50MB", "sockets": sockets}
    return JobSpec.model_validate(keys | {"name": name, "hosts": list(hosts)})


def paths_of(testbed, rack_size=2):
    """Each job's from the first rack, as the switch knows them."""
    rack = [f"h{n + 1}" for n in range(rack_size)]
    return {
        job["name"]: {t["path"] for t in job["transfers"] if t["source"] in rack}
        for job in status(testbed)["jobs"]
    }


def carried(testbed):
    """The share of the first rack's bytes that each uplink carries now."""

    def read():
        files = [f"/sys/class/net/{port}/statistics/tx_bytes" for port in ("uplink", "uplink2")]
        return list(map(int, on(testbed, "r1", "cat", *files).split()))

    before = read()
    time.sleep(1)
    sizes = [b - a for a, b in zip(before, read(), strict=True)]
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


@pytest.mark.parametrize("ipv6", [False, True], ids=["IPv4", "IPv6"])
def test_two_jobs_that_always_send_get_a_path_each(ipv6):
    with owned_testbed() as testbed:
        testbed.build(Network(**FABRIC, ipv6=ipv6), "mlcc")
        with playing(testbed, [endless("a", "h1", "h3"), endless("b", "h2", "h4")]):
            eventually(lambda: sorted(map(list, paths_of(testbed).values())) == [[1], [2]])
            time.sleep(1)
            assert carried(testbed) == pytest.approx([0.5, 0.5], abs=0.1)
            assert not any(link["contended"] for link in status(testbed)["links"])


def test_jobs_of_one_socket_get_a_path_each_though_their_nics_could_fill_two():
    too_early = f"import socket; socket.socket().connect_ex(('{address_of('h3')}', 9))"
    with owned_testbed() as testbed:
        testbed.build(Network(**FABRIC | {"uplink": "100Mbit"}), "mlcc")
        command = ["--job", "a", "--choose-paths", "--", sys.executable, "-c", too_early]
        assert not on(testbed, "h1", *MLCC, "run", *command)
        jobs = [endless("a", "h1", "h3", sockets=1), endless("b", "h2", "h4", sockets=1)]
        with playing(testbed, jobs):
            eventually(lambda: sorted(map(list, paths_of(testbed).values())) == [[1], [2]])


def test_a_job_moves_to_the_path_that_another_has_left():
    with owned_testbed() as testbed, ExitStack() as stack:
        testbed.build(Network(**FABRIC | {"hosts": 6}, ipv6=True), "mlcc")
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
