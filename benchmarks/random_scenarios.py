"""MLCC against Cubic on seeded random scenarios, on real TCP. It needs root.

In each, two jobs stay, and one or two come and go. Every scenario runs once under each.
"""

import argparse
import random
import sys
from statistics import fmean, quantiles
from typing import Any

from paired import compare

from mlcc_workloads.scenarios import Scenario

SECONDS = 60.0
MEAN_MARGIN, JOB_MARGIN, SAVINGS_MARGIN = 1.02, 1.05, 5.0
MBIT = 500
"""At this rate, two cores carry every scenario's traffic with room to spare."""


def draw(seed: int) -> Scenario:
    rng = random.Random(seed)
    hosts = rng.randint(2, 4)
    network: dict[str, Any] = {"hosts": hosts, "link": f"{MBIT}Mbit", "queues": rng.choice([1, 4])}
    if hosts == 4 and rng.random() < 0.75:
        network |= {"racks": 2, "uplink": f"{MBIT * rng.choice([1, 1, 1.5])}Mbit"}
    jobs = [_draw_job(rng, name, hosts) for name in "abcd"[: rng.choice([3, 4])]]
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
    if name in "cd":
        job["start"] = f"{rng.uniform(0, SECONDS / 2)}s"
        job["iterations"] = round(rng.uniform(SECONDS / 6, SECONDS / 3) / period_s)
    if shape not in ("sharded", "experts"):
        buckets = rng.randint(3, 6) if shape == "buckets" else 1
        return job | {"compute": f"{compute_s}s", "size": f"{size:.0f}B", "buckets": buckets}
    repeats = rng.randint(4, 8)
    steps = [
        [f"{compute_s * 0.7 / repeats}s", f"{size / repeats:.0f}B", repeats],
        [f"{compute_s * 0.3}s"],
    ]
    return job | {"steps": steps, "spread": 0.3 if shape == "experts" else 0.0}


def main(seeds: range) -> None:
    results = {}
    for seed in seeds:
        results[seed] = own = compare(draw(seed), SECONDS, f"random/{seed}")
        print(seed, f"{fmean(own.means):.3f}", *(f"{x:.2f}" for x in own.means), file=sys.stderr)
    print("| Time over that under Cubic | Best | 25% | Median | 75% | Worst | Beyond the margin |")
    print("|---" * 7 + "|")
    for title, summary, margin in (
        ("A scenario's mean", fmean, MEAN_MARGIN),
        ("A scenario's worst job", max, JOB_MARGIN),
    ):
        values = {seed: summary(own.means) for seed, own in results.items()}
        ordered = sorted(values.values())
        cells = [ordered[0], *quantiles(ordered, method="inclusive"), ordered[-1]]
        behind = ", ".join(str(seed) for seed, value in values.items() if value > margin)
        print(f"| {title} | {' | '.join(f'{x:.3f}' for x in cells)} | {behind or 'none'} |")
    errors = [own.ours.saved_percent - own.saved_percent for own in results.values()]
    close = sum(abs(error) <= SAVINGS_MARGIN for error in errors)
    print(f"\n`savings` is within {SAVINGS_MARGIN:g} points in {close} of {len(errors)}.", end=" ")
    print(f"Its error is from {min(errors):+.1f} to {max(errors):+.1f}.")
    warned = [str(seed) for seed, own in results.items() if own.ours.rate_warnings]
    print("Scenarios in which a right rate got a warning:", ", ".join(warned) or "none")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000, help="tune on seeds below the default")
    parser.add_argument("--count", type=int, default=40)
    args = parser.parse_args()
    main(range(args.first, args.first + args.count))
