"""Parallel paths on real TCP, and the simulator beside it. It needs root."""

import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean, median

from parts import run_parts

from mlcc.model import parse_rate
from mlcc_lab.results import JobTimes
from mlcc_lab.simulator import Simulation, all_routes
from mlcc_lab.testbed import owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario
from switch_emulator.policies import make_policy

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from watching import on, playing

ITERATIONS, MIN_RUN_S, SETTLING = 18, 15.0, 8 / 18
RUNS = 3
"""Of the cases whose jobs still meet, since those vary."""


def iterations_for(network: Network, job: JobSpec) -> int:
    return max(ITERATIONS, round(MIN_RUN_S / (job.compute + job.size / network.link)))


def real_s(network: Network, jobs: list[JobSpec], algorithm: str = "mlcc") -> float:
    with owned_testbed() as testbed:
        testbed.build(network, algorithm)
        return period_s(replay(testbed, jobs, iterations_for(network, jobs[0]))[0])


def simulated_s(network: Network, jobs: list[JobSpec]) -> float:
    routes = all_routes(jobs, topology := network.topology(), network.hash_seed, chosen=True)
    simulation = Simulation(topology, jobs, make_policy("mlcc"), routes=routes)
    return period_s(simulation.run(iterations_for(network, jobs[0])))


def period_s(times: list[JobTimes]) -> float:
    """Without the first iterations, in which a real switch times the jobs under plain TCP."""
    return fmean(
        fmean(job.iterations_s[round(SETTLING * len(job.iterations_s)) :]) for job in times
    )


def seeds() -> Iterator[str]:
    scenario = load_scenario(find_scenario("paths"))
    alone_s = real_s(scenario.network, scenario.jobs[:1], "cubic")
    for seed in range(1, 11):
        network = scenario.network.model_copy(update={"hash_seed": seed})
        cubic, mlcc = (real_s(network, scenario.jobs, name) / alone_s for name in ("cubic", "mlcc"))
        yield f"Seed {seed}: Cubic {cubic:.2f}, MLCC {mlcc:.2f}"


def simulator() -> Iterator[str]:
    """A job alone gets chosen paths too. On hashed ones, the two sides would differ by luck."""
    halves = {"paths": 2, "uplink": parse_rate("500Mbit")}
    cases: list[tuple[str, Mapping[str, object]]] = [
        ("paths", {}),
        ("paths", {"ipv6": True}),
        ("paths", {"paths": 3}),
        ("rails", {"paths": 2, "uplink": parse_rate("250Mbit")}),
        *(
            (f"{shape}-uplink", halves)
            for shape in ("fast", "faster", "sharded", "experts", "buckets")
        ),
    ]
    for name, changes in cases:
        scenario = load_scenario(find_scenario(name), queues=4)
        network, line = scenario.network.model_copy(update=changes), f"`{name}` with {changes}"
        for side, play in ("real", real_s), ("simulated", simulated_s):
            runs = RUNS if play is real_s and changes is halves else 1
            times_s = sorted(play(network, scenario.jobs) for _ in range(runs))
            alone_s = play(network, scenario.jobs[:1])
            slowdowns = " ".join(f"{time_s / alone_s:.3f}" for time_s in times_s)
            line += f"; {side} {slowdowns} ({median(times_s):.4f} s, alone {alone_s:.4f})"
        yield line


def parting() -> Iterator[str]:
    """Without labels of the kernel's, and hashed without ports, both jobs start on one path."""
    shape = {"pattern": "ring", "compute": "1us", "size": "50MB", "hosts": ["h1", "h2"]}
    jobs = [JobSpec.model_validate(shape | {"name": name}) for name in "ab"]
    fabric = {"hosts": 2, "racks": 2, "link": "500Mbit", "uplink": "250Mbit", "paths": 2}
    ports = [f"/sys/class/net/{port}/statistics/tx_bytes" for port in ("uplink", "uplink2")]

    def lesser_share() -> float:
        before = map(int, on(testbed, "r1", "cat", *ports).split())
        time.sleep(0.25)
        after = map(int, on(testbed, "r1", "cat", *ports).split())
        sizes = [b - a for a, b in zip(before, after, strict=True)]
        return min(sizes) / sum(sizes)

    with owned_testbed() as testbed:
        testbed.build(Network.model_validate(fabric | {"ipv6": True}), "cubic")
        for host, rack in ("h1", "r1"), ("h2", "r2"):
            on(testbed, host, "sh", "-c", "echo 0 >/proc/sys/net/ipv6/auto_flowlabels")
            on(testbed, rack, "sh", "-c", "echo 15 >/proc/sys/net/ipv6/fib_multipath_hash_fields")
        testbed.start_switch()
        with playing(testbed, jobs):
            time.sleep(2)
            first, start = lesser_share(), time.monotonic()
            testbed.start_agents(testbed.hosts)
            while lesser_share() < 0.4 and time.monotonic() < start + 30:
                pass
            took_s = time.monotonic() - start
    yield f"The lesser path carried {first:.0%}, and half {took_s:.1f} s after the agents' start"


if __name__ == "__main__":
    run_parts(__doc__, seeds, simulator, parting)
