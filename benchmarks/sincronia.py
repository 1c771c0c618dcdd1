"""Holds the order of the policy `sincronia` to that of its authors' simulator, on random coflows.

Get sincronia-coflow/simulator, run `make all` in its offlinesim/, and give this that program.
"""

import argparse
import random
import subprocess
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

from switch_emulator.policies.sincronia import order

CASES, PORTS = 500, 8

Coflow = dict[tuple[int, int], int]
"""The size of each flow, by its sender and its receiver."""


def draw(seed: int) -> list[Coflow]:
    rng, ends = random.Random(seed), list(product(range(PORTS), range(PORTS)))
    return [
        {pair: rng.randint(1, 10_000) for pair in rng.sample(ends, rng.randint(1, 12))}
        for _ in range(rng.randint(2, 12))
    ]


def ours(coflows: list[Coflow]) -> list[int]:
    work = [defaultdict[str, float](float) for _ in coflows]
    for own, coflow in zip(work, coflows, strict=True):
        for (sender, receiver), size in coflow.items():
            own[f"{sender}/up"] += size
            own[f"{receiver}/down"] += size
    return order(work, [1.0] * len(work))


def theirs(program: Path, coflows: list[Coflow]) -> list[int]:
    lines = [f"{PORTS} {len(coflows)}"]
    for number, coflow in enumerate(coflows):
        senders, receivers = (len(set(side)) for side in zip(*coflow, strict=True))
        flows = " ".join(
            f"{sender} {receiver} {size}" for (sender, receiver), size in coflow.items()
        )
        lines.append(f"{number} 0 {len(coflow)} {senders} {receivers} {flows}")
    with tempfile.TemporaryDirectory() as folder:
        (trace := Path(folder, "trace")).write_text("\n".join(lines))
        log = Path(folder, "log")
        subprocess.run([program, trace, log, "PD", "GREEDY"], check=True, capture_output=True)
        return [int(line.split()[0]) for line in log.read_text().splitlines()[:-1]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    program = parser.parse_args().program.resolve()
    if others := [n for n in range(CASES) if ours(draw(n)) != theirs(program, draw(n))]:
        raise SystemExit(f"the orders differ for the seeds {others}")
    print(f"The orders are the same in all {CASES} cases.")
