"""Parallel paths and rails in the topology, their choice, and traces on them."""

import json

import pytest
from commands import complaint, output

from mlcc.model import EVERYONE, JobName, Topology, Transfer
from mlcc_lab.simulator import Simulation, all_routes
from mlcc_lab.traces import with_load
from mlcc_lab.traces.shapes import SHAPES, spec_of
from mlcc_lab.traces.traces import TraceJob
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario
from switch_emulator.placement import Routes, better_path, choose_paths
from switch_emulator.policies import make_policy
from switch_emulator.scheduler import JobState

KEY = Transfer("x", "a1", "b1", path=1)


def fabric(link=1.0):
    topology = Topology()
    for rack, pod in ("a", "p"), ("b", "p"), ("c", "q"):
        topology.add_pod(pod, 9)
        topology.add_rack(rack, 1, pod, paths=3, rails=["eth1"])
        for host in (f"{rack}1", f"{rack}2"):
            topology.add_host(host, link, rack)
    return topology


@pytest.mark.parametrize(
    ("dst", "nics", "number", "links"),
    [
        ("a2", ("", ""), 2, []),
        ("b1", ("", ""), 2, ["rack/a/2/up", "rack/b/2/down"]),
        ("b1", ("", ""), 0, ["rack/a/up", "rack/b/down"]),
        ("a2", ("eth1", "eth1"), 0, []),
        ("a2", ("", "eth1"), 3, ["rack/a/3/up", "rack/a/eth1/3/down"]),
        ("c1", ("", ""), 2, ["rack/a/2/up", "pod/p/up", "pod/q/down", "rack/c/down"]),
    ],
)
def test_a_path_is_the_same_at_both_ends_within_a_pod(dst, nics, number, links):
    path = fabric().path("a1", dst, nics, number)
    assert [link for link in path if not link.startswith("host/")] == links
    assert fabric().paths("a1", dst, nics) == (3 if links else 1)


def test_a_merged_transfer_loads_all_paths_alike():
    carried = (topology := fabric()).spread({("a1", ""): 6, ("b1", ""): 6}, ["a1", "b1"])
    assert [carried[f"rack/a/{number}/up"] for number in (1, 2, 3)] == [2, 2, 2]
    assert {link for link in carried if "/a" in link} < set(topology.path("a1", EVERYONE))
    assert topology.pooled([("rack/a/2/up", 0.9), ("pod/p/up", 1)]) == {
        "rack/a/up": 0.3,
        "pod/p/up": 1,
    }


def test_a_transfer_gets_the_idlest_paths_that_its_nic_can_fill():
    busy = {"rack/a/1/up": 0.5, "rack/b/2/down": 0.2}
    for link, paths in (1.0, [3]), (2.0, [3, 2]):
        assert choose_paths(fabric(link), KEY, [1, 2, 3], lambda n: busy.get(n, 0), 8) == paths


@pytest.mark.parametrize(
    ("here", "there", "own", "moves"),
    [
        (2, 0, 1, True),
        (0.9, 0.1, 0.45, False),
        (0.9, 0, 0.45, True),
        (0.45, 0, 0.45, False),
        (2, 1, 1, False),
        (1.35, 0.45, 0.45, True),
    ],
)
def test_jobs_are_parted_if_they_cannot_take_turns_or_a_path_is_idle(here, there, own, moves):
    busy = {"rack/a/1/up": here, "rack/b/2/down": there}
    assert better_path(fabric(), KEY, [1, 2], lambda n: busy.get(n, 0), own) == 2 * moves


@pytest.mark.parametrize(("rival_loads", "moves"), [([1, 1, 1], 1), ([1, 0, 1], 0)])
def test_a_transfer_moves_only_once_another_path_has_stayed_better(rival_loads, moves):
    routes, job = Routes(topology := fabric(), print), JobState("x", topology)
    job.transfers[KEY], links = None, ["rack/a/1/up", "rack/b/1/down"]
    assert [routes.number(0, "a1", "", spine) for spine in "uv"] == [1, 2]
    routes.note_job("x", [(link, 1) for link in links], 1)
    made = []
    for step, load in enumerate(rival_loads):
        routes.note_job("rival", [(link, load) for link in links], 1)
        made += routes.moves(10 + 0.6 * step, job, 1, bool)
    assert made == [(KEY, "v")] * moves


def test_simulated_jobs_put_their_odd_sockets_on_different_paths():
    network = Network(hosts=4, racks=2, link="1Gbit", uplink="500Mbit", paths=2)
    jobs = load_scenario(find_scenario("sharded-uplink")).jobs
    routes = all_routes(jobs, network.topology(), 1, chosen=True)
    assert [next(iter(own.values())) for own in routes.values()] == [[1, 2, 1], [2, 1, 2]]


@pytest.mark.parametrize("name", ["paths", "rails"])
def test_simulated_jobs_run_as_if_alone(name):
    fair, mlcc = json.loads(output("simulate", name, "--iterations=30", "--json"))["runs"]
    assert mlcc["mean_slowdown"] < 1.02 < 1.2 < fair["mean_slowdown"]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [("paths = 2", "add racks = 2"), ("racks = 2\nuplink = '1Gbit'\nrails = true", "add nics = 2")],
)
def test_a_fabric_that_lacks_a_part_is_refused(tmp_path, keys, problem):
    (path := tmp_path / "s.toml").write_text(f"[network]\nhosts = 2\nlink = '1Gbit'\n{keys}")
    assert problem in complaint("simulate", path)


def test_every_shape_computes_as_long_as_its_model():
    specs = [spec_of(TraceJob("1", "gpt2", 16, 0, 1, shape=shape)) for shape in SHAPES]
    assert [spec.compute for spec in specs] == pytest.approx([0.306] * 4, rel=1e-4)
    assert [spec.size / specs[0].size for spec in specs] == pytest.approx([1, 1.5, 1, 0.25])


def test_arrivals_are_stretched_to_a_load():
    trace = [TraceJob(str(i), "gpt2", 8, i, 1000) for i in range(1000)]
    assert with_load(trace, 80, 0.5)[1].arrival_s == pytest.approx(306 / 5, rel=0.01)
    with pytest.raises(ValueError, match="cannot keep"):
        with_load(trace, 80_000, 0.5)


@pytest.mark.parametrize(
    ("pattern", "nics"), [("all-to-all", [0]), ("ring", [0, 1]), ("pipeline", [0])]
)
def test_the_simulated_switch_learns_the_volume_of_a_host_with_many_transfers(pattern, nics):
    network = Network(hosts=6, link="1Gbit", nics=2)
    keys = {"name": "x", "pattern": pattern, "compute": "200ms", "size": "6MB", "nics": nics}
    job, topology = JobSpec.model_validate(keys | {"hosts": network.host_names}), network.topology()
    (simulation := Simulation(topology, [job], make_policy("mlcc"))).run(10)
    transfers = simulation._scheduler.jobs[JobName(0, "x")].by_host["h3"].values()
    sent = {"all-to-all": 5e6, "ring": 10e6, "pipeline": 12e6}[pattern]
    assert sum(transfer.usual_volume for transfer in transfers) == pytest.approx(sent, rel=0.01)
