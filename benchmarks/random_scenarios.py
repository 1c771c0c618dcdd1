"""MLCC against Cubic on seeded random scenarios, on real TCP. It needs root.

A scenario in which MLCC is behind by more than the margins is run twice more under each, and is
then judged on the means of its three runs. Runs are kept in the results folder, so an interrupted
benchmark goes on where it stopped.
"""

import argparse
import json
import random
import sys
import threading
from pathlib import Path
from statistics import fmean, quantiles
from typing import Any

from mlcc_lab.results import summarise_run
from mlcc_lab.testbed import owned_testbed, replay
from mlcc_workloads.scenarios import Scenario

FOLDER = Path(__file__).parents[1] / "results" / "random"
SECONDS = 15.0
MEAN_MARGIN, JOB_MARGIN = 1.02, 1.10
MBIT = 500
"""At this rate, two cores carry every scenario's traffic with room to spare."""


def draw(seed: int) -> Scenario:
    rng = random.Random(seed)
    hosts = rng.randint(2, 4)
    network: dict[str, Any] = {"hosts": hosts, "link": f"{MBIT}Mbit", "queues": rng.choice([1, 4])}
    if hosts == 4 and rng.random() < 0.75:
        network |= {"racks": 2, "uplink": f"{MBIT * rng.choice([1, 1, 1.5])}Mbit"}
    jobs = [_draw_job(rng, name, hosts) for name in "abcd"[: rng.choice([2, 2, 3, 3, 4])]]
    return Scenario.model_validate({"network": network, "job": jobs})


def _draw_job(rng: random.Random, name: str, hosts: int) -> dict[str, Any]:
    own = [f"h{n}" for n in rng.sample(range(1, hosts + 1), rng.randint(2, hosts))]
    pattern = rng.choice(["ring", "ring", "ring", "ps", "all-to-all", "pipeline"])
    shape = rng.choice(["long", "long", "short", "sharded", "experts", "buckets"])
    period_s = rng.uniform(0.03, 0.1) if shape == "short" else rng.uniform(0.25, 0.6)
    sending = rng.uniform(0.2, 0.55)
    count = len(own)
    passes = {
        "ring": 2 - 2 / count,
        "ps": 2 * count - 2,
        "all-to-all": 1 - 1 / count,
        "pipeline": 2,
    }
    compute_s, size = (
        period_s * (1 - sending),
        period_s * sending * MBIT * 1e6 / 8 / passes[pattern],
    )
    job = {"name": name, "pattern": pattern, "hosts": own, "sockets": 3, "jitter": 0.01}
    job |= {"server": own[0], "hosts": own[1:]} if pattern == "ps" else {}
    job["start"] = f"{rng.choice([0, rng.uniform(0, period_s)])}s"
    if shape not in ("sharded", "experts"):
        buckets = rng.randint(3, 6) if shape == "buckets" else 1
        return job | {"compute": f"{compute_s}s", "size": f"{size:.0f}B", "buckets": buckets}
    repeats = rng.randint(4, 8)
    steps = [
        [f"{compute_s * 0.7 / repeats}s", f"{size / repeats:.0f}B", repeats],
        [f"{compute_s * 0.3}s"],
    ]
    return job | {"steps": steps, "spread": 0.3 if shape == "experts" else 0.0}


def run(seed: int, algorithm: str, repeat: int) -> list[float]:
    """Each job's mean iteration, counted as `mlcc bench` does."""
    if not (path := FOLDER / f"{seed}.{algorithm}.{repeat}.json").exists():
        scenario, stop = draw(seed), threading.Event()
        with owned_testbed() as testbed:
            testbed.build(scenario.network, algorithm)
            (timer := threading.Timer(SECONDS, stop.set)).start()
            try:
                times, _ = replay(testbed, scenario.jobs, 10**9, stop=stop)
            finally:
                timer.cancel()
            if algorithm == "mlcc":
                path.with_suffix(".log").write_text(testbed.log("switch"))
        result = summarise_run(algorithm, times, {job.name: 1.0 for job in times})
        path.write_text(json.dumps([fmean(j.iterations_s[slice(*j.counted)]) for j in result.jobs]))
    return list(json.loads(path.read_text()))


def ratios(seed: int, repeats: int) -> list[float]:
    runs = [[run(seed, name, i) for name in ("mlcc", "cubic")] for i in range(repeats)]
    ours, theirs = (
        [fmean(job) for job in zip(*own, strict=True)] for own in zip(*runs, strict=True)
    )
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def is_behind(jobs: list[float]) -> bool:
    return fmean(jobs) > MEAN_MARGIN or max(jobs) > JOB_MARGIN


def main(seeds: range) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    results, repeated = {}, 0
    for seed in seeds:
        if is_behind(jobs := ratios(seed, 1)):
            jobs, repeated = ratios(seed, 3), repeated + 1
        results[seed] = jobs
        print(seed, f"{fmean(jobs):.3f}", *(f"{job:.2f}" for job in jobs), file=sys.stderr)
    print("| Time over that under Cubic | Best | 25% | Median | 75% | Worst |\n" + "|---" * 6 + "|")
    means, worst = sorted(map(fmean, results.values())), sorted(max(j) for j in results.values())
    for title, values in (("A scenario's mean", means), ("A scenario's worst job", worst)):
        cells = [values[0], *quantiles(values, method="inclusive"), values[-1]]
        print(f"| {title} | " + " | ".join(f"{cell:.3f}" for cell in cells) + " |")
    behind = [f"{s} ({fmean(j):.3f}, {max(j):.3f})" for s, j in results.items() if is_behind(j)]
    print(f"\n{repeated} of {len(results)} were repeated. Still behind:", *behind or ["none"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000, help="tune on seeds below the default")
    parser.add_argument("--count", type=int, default=40)
    args = parser.parse_args()
    main(range(args.first, args.first + args.count))
