"""Parallel paths on real TCP, and the simulator beside it. It needs root."""

import json
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import tomli_w
from parts import run_parts

from mlcc_lab.testbed import owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from watching import on, playing

ITERATIONS, SETTLING = 18, 8


def slowdowns(command: str, algorithms: str, name: str, **network: object) -> list[float]:
    """Without the first iterations, in which a real switch times the jobs under plain TCP."""
    scenario = tomllib.loads(find_scenario(name).read_text())
    scenario["network"] |= network
    with tempfile.NamedTemporaryFile(suffix=".toml") as file:
        Path(file.name).write_text(tomli_w.dumps(scenario))
        flags = [f"--algorithms={algorithms}", f"--iterations={ITERATIONS}", "--json"]
        text = subprocess.check_output([sys.executable, "-m", "mlcc", command, file.name, *flags])

    def slowdown(job: dict[str, Any]) -> float:
        counted = job["iterations_s"][SETTLING:]
        return float(sum(counted) / len(counted) / job["alone_s"])

    runs = json.loads(text)["runs"]
    return [sum(map(slowdown, run["jobs"])) / len(run["jobs"]) for run in runs]


def seeds() -> Iterator[str]:
    scenario = load_scenario(find_scenario("paths"))

    def period_s(algorithm: str, jobs: list[JobSpec], seed: int) -> float:
        with owned_testbed() as testbed:
            testbed.build(scenario.network.model_copy(update={"hash_seed": seed}), algorithm)
            times, _ = replay(testbed, jobs, ITERATIONS)
        return fmean(fmean(job.iterations_s[SETTLING:]) for job in times)

    alone_s = period_s("cubic", scenario.jobs[:1], 1)
    for seed in range(1, 11):
        cubic, mlcc = (period_s(name, scenario.jobs, seed) / alone_s for name in ("cubic", "mlcc"))
        yield f"Seed {seed}: Cubic {cubic:.2f}, MLCC {mlcc:.2f}"


def simulator() -> Iterator[str]:
    cases: list[tuple[str, dict[str, object]]] = [
        ("paths", {"queues": 4}),
        ("paths", {"queues": 4, "ipv6": True}),
        ("paths", {"queues": 4, "paths": 3}),
        ("rails", {"queues": 4, "paths": 2, "uplink": "250Mbit"}),
        ("sharded-uplink", {"queues": 4, "paths": 2, "uplink": "500Mbit"}),
    ]
    for name, network in cases:
        [real], [simulated] = (slowdowns(c, "mlcc", name, **network) for c in ("bench", "simulate"))
        yield f"`{name}` with {network}: real {real:.2f}, simulated {simulated:.2f}"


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
