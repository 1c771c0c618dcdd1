"""Parallel paths on real TCP, and the simulator beside it. It needs root."""

import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, median

from parts import run_parts

from mlcc.model import parse_rate
from mlcc_lab.results import JobTimes
from mlcc_lab.simulator import Simulation, all_routes
from mlcc_lab.testbed import ENDLESS, Testbed, owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario
from switch_emulator.policies import make_policy

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from pods import replay_in_pods
from rig import eventually
from watching import status

ITERATIONS, MIN_RUN_S, SETTLING = 18, 15.0, 8 / 18
RUNS = 3
"""Of the cases whose jobs still meet, since those vary."""
SLOWER = 5
"""Than `paths` are the links of `four_jobs`, whose every byte is checked, and some in a tunnel."""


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


@contextmanager
def four_jobs(
    wiring: str, seed: int, count: int = 4
) -> Iterator[tuple[Testbed, Callable[[int], float]]]:
    """On four paths, with no daemons yet. The function times the next iterations."""
    scenario = load_scenario(find_scenario("paths"))
    rates = dict.fromkeys(["link", "uplink"], scenario.network.link / SLOWER)
    network = scenario.network.model_copy(update={"paths": 4, "hash_seed": seed, **rates})
    changes = {"nics": (int(wiring != "hosts"),), "size": scenario.jobs[0].size // SLOWER}
    jobs = [j.model_copy(update=changes) for j in scenario.jobs[:count]]
    ends: list[float] = []  # of the slowest job's iterations

    def note(done: float) -> None:
        ends.extend([time.monotonic()] * (round(done * ENDLESS) - len(ends)))

    def next_period_s(iterations: int) -> float:
        first = len(ends)
        eventually(lambda: len(ends) > first + iterations or player.done(), 60)
        return (ends[first + iterations] - ends[first]) / iterations

    with owned_testbed() as testbed, ThreadPoolExecutor() as pool, ExitStack() as leaving:
        testbed.build(network, "cubic")
        if wiring != "hosts":
            replay_in_pods(testbed, wiring)
        stop = threading.Event()
        player = pool.submit(replay, testbed, jobs, ENDLESS, note, stop=stop, checked=True)
        leaving.callback(player.result)
        leaving.callback(stop.set)
        yield testbed, next_period_s


def are_spread(testbed: Testbed) -> bool:
    """Each path has one transfer each way."""
    transfers = (t for job in status(testbed)["jobs"] for t in job["transfers"])
    ways = sorted((t["source"] < "h5", t["path"]) for t in transfers)
    return ways == list(product((False, True), range(1, 5)))


def running(wiring: str) -> Iterator[str]:
    with four_jobs(wiring, 1, count=1) as (_, next_period_s):
        alone_s = next_period_s(6)
    rows = []
    for seed in range(1, 11):
        with four_jobs(wiring, seed) as (testbed, next_period_s):
            before = next_period_s(2) / alone_s
            testbed.start_switch()
            testbed.start_agents(testbed.hosts)
            ready_at = time.monotonic()
            while not are_spread(testbed) and time.monotonic() < ready_at + 30:
                time.sleep(0.2)
            took_s, after = time.monotonic() - ready_at, next_period_s(5) / alone_s
        rows.append((before, took_s, after))
    plain, times, then = (f"{min(own):.2f} to {max(own):.2f}" for own in zip(*rows, strict=True))
    yield f"`{wiring}`: from {plain}, all are on their own path after {times} s, at {then}."


def hosts() -> Iterator[str]:
    return running("hosts")


def bridge() -> Iterator[str]:
    return running("bridge")


def vxlan() -> Iterator[str]:
    return running("vxlan")


def kills() -> Iterator[str]:
    """A reset or a wrong byte would end a rank, and this with it."""
    rng = random.Random(25)
    for wiring, count in ("hosts", 30), ("bridge", 10), ("vxlan", 10):
        with four_jobs(wiring, 1) as (testbed, next_period_s):
            testbed.start_switch()
            testbed.start_agents(testbed.hosts)
            eventually(partial(are_spread, testbed), 60)
            for host in rng.choices(testbed.hosts, k=count):
                (agent := testbed.daemons.pop(host)).kill()
                agent.wait()
                testbed.start_agents([host])
                time.sleep(rng.uniform(0, 2))
            eventually(partial(are_spread, testbed), 60)
            next_period_s(2)
        yield f"{wiring}: {count} kills reset no connection and spoilt no byte"


if __name__ == "__main__":
    run_parts(__doc__, seeds, simulator, hosts, bridge, vxlan, kills)
