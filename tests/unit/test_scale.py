"""Groups that are kept up to date one job at a time, and wide jobs."""

import random
from collections import Counter
from itertools import permutations

import pytest

from mlcc.model import EVERYONE, PAYLOAD, Demand, JobName, Progress, Topology, Transfer, islands
from mlcc_lab.simulator import Simulation
from mlcc_workloads.scenarios import JobSpec, Network
from switch_emulator.policies import make_policy
from switch_emulator.scheduler import Crowding, Scheduler, forecast


def test_groups_are_as_if_worked_out_afresh_and_every_change_is_named():
    rng, crowding, loads = random.Random(0), Crowding(), {name: {} for name in "abcdefgh"}
    for _ in range(500):
        before = {name: (crowding.rivals(name), set(crowding.links(name))) for name in loads}
        name, links = rng.choice(list(loads)), rng.sample("uvwxyz", rng.randrange(3))
        loads[name] = {link: rng.choice([0.3, 0.5, 1.0]) for link in links}
        changed = crowding.set_load(name, loads[name].items())
        wanted = sum(map(Counter, loads.values()), Counter())
        crowded = [[link for link in load if wanted[link] > 1.001] for load in loads.values()]
        for members in islands(crowded):
            group = [list(loads)[i] for i in members]
            assert all(crowding.group(member) == group for member in group)
        after = {name: (crowding.rivals(name), set(crowding.links(name))) for name in loads}
        assert {name for name in loads if before[name] != after[name]} <= changed


@pytest.mark.parametrize("seed", range(5))
def test_merged_transfers_load_links_as_all_their_pairs_would(seed):
    rng, topology = random.Random(seed), Topology()
    for i in range(24):
        topology.add_pod(f"p{i // 12}", 1)
        topology.add_rack(f"r{i // 4}", 1, f"p{i // 12}")
        topology.add_host(f"h{i}", 1, f"r{i // 4}")
    hosts = [f"h{i}" for i in rng.sample(range(24), rng.randrange(2, 24))]
    sizes, carried = {host: rng.uniform(1, 9) for host in hosts}, Counter()
    for src, dst in permutations(hosts, 2):
        carried.update(dict.fromkeys(topology.path(src, dst), sizes[src] / (len(hosts) - 1)))
    spread = topology.spread({(host, ""): size for host, size in sizes.items()}, hosts)
    assert spread == pytest.approx(dict(carried))


def test_a_merged_job_is_forecast_by_its_uplinks_and_never_paced():
    network = Network(hosts=64, racks=2, link="8Mbit", uplink="64Mbit")
    scheduler = Scheduler(network.topology(), make_policy("mlcc"))
    progress = Progress(True, volume=63_000, period_s=1, gap_s=0.5)
    demands = [
        Demand(Transfer(JobName(0, job), host, EVERYONE), progress)
        for job in "xy"
        for host in network.host_names
    ]
    assert scheduler.handle(0, demands) == {}
    model = forecast(scheduler.jobs[JobName(0, "x")], scheduler.capacity)
    assert model.burst_s == pytest.approx(32 * 32 * 1000 / (8e6 * PAYLOAD))
    assert not model.takes_grants


def test_wide_all_to_all_jobs_take_turns_in_the_simulator_with_a_transfer_a_host():
    network = Network(hosts=256, link="100Gbit")
    shape = {"pattern": "all-to-all", "hosts": network.host_names, "compute": "250ms"}
    jobs = [JobSpec.model_validate(shape | {"name": name, "size": "2.4GB"}) for name in "xy"]
    simulation = Simulation(network.topology(), jobs, make_policy("mlcc"))
    times = simulation.run(30)
    assert len(simulation._stream_of) == 2 * 256
    assert [job.steady_mean_s for job in times] == pytest.approx([0.45] * 2, rel=0.03)
