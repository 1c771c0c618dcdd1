"""Runs the built-in scenarios, and writes one section's tables into docs/benchmarks.md.

Each finished bench is kept in the results folder, so an interrupted run goes on where it stopped.
It also redoes the runs that a hypervisor disturbed. Remove the folder to start afresh. It needs
root.
"""

import argparse
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from mlcc_lab.results import NOISY, Result, Run, estimate, load_result

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"


class Case(NamedTuple):
    scenario: str
    iterations: int | None
    """With None, the jobs start at random offsets, and count from the tenth second."""
    algorithms: str
    """With each as often as it is to run, in the order in which they alternate."""
    queues: int = 1
    duration_s: int = 16


BESIDE_CUBIC, REPEATED = "mlcc cubic cubic mlcc mlcc cubic", "cubic mlcc " * 5
SHAPES = [
    name + at for at in ("-uplink", "") for name in ("faster", "sharded", "experts", "buckets")
]
MESHES = [f"mesh-of-{hosts}{at}" for at in ("-uplink", "") for hosts in ("four", "eight")]
MAIN = ["pair", "quad", "six", "uplink"]
OTHERS = ["cross-traffic", "greedy-neighbour", "lossy", "mixed", "one-socket", "overload"]
OTHERS += ["parameter-server", "ring-of-six", "shallow-buffer"]
RIVALS = "cubic bbr slots mltcp ccp-reno ccp-cubic ccp-bbr deepcc"
TRAINING = ["byteps-pair", "ddp-horovod", "ddp-pair", "horovod-pair", "marina-beside", "mxnet-pair"]

SECTIONS = {
    "shapes": [
        *(Case(name, None, REPEATED) for name in [*SHAPES, *MESHES]),
        *(Case(name, None, REPEATED, duration_s=30) for name in ("fsdp-uplink", "moe-uplink")),
        *(Case(name, None, "mlcc " * 5) for name in MAIN),
        *(Case(name, None, "mlcc " * 5, queues=4) for name in [*SHAPES, *MAIN]),
    ],
    "scenarios": [Case(name, 24, "mlcc") for name in [*OTHERS, "shared-control"]],
    "rivals": [
        *(Case(name, 30, RIVALS) for name in [*MAIN, *OTHERS]),
        *(Case(name, None, "crux " * 5, queues=4) for name in SHAPES if "uplink" in name),
    ],
    "training": [
        *(Case(name, 40, BESIDE_CUBIC) for name in [*TRAINING, "speculative-beside"]),
        *(Case(name, 24, BESIDE_CUBIC) for name in ("fsdp-pair", "moe-pair")),
    ],
}

Cells = dict[str, dict[str, list[Run]]]
"""By scenario, then column."""


def undisturbed(results: list[Result]) -> list[Run]:
    return [run for result in results for run in result.runs if run.cpu_stolen <= NOISY]


def saved(case: Case, folder: Path) -> list[Result]:
    return [load_result(p) for p in sorted(folder.glob(f"{case.scenario}.{case.queues}.*.json"))]


def complete(case: Case, folder: Path) -> None:
    """Runs what the folder holds no undisturbed runs of."""
    results, missing = saved(case, folder), []
    done = Counter(run.algorithm for run in undisturbed(results))
    for name in case.algorithms.split():
        done[name] -= 1
        missing += [name] * (done[name] < 0)
    if not missing:
        return
    path = folder / f"{case.scenario}.{case.queues}.{len(results)}.part"
    command = [sys.executable, "-m", "mlcc", "bench", case.scenario, f"--save={path}"]
    command.append(f"--queues={case.queues}")
    if case.iterations:
        command.append(f"--iterations={case.iterations}")
    else:
        command += ["--warm-up=10s", f"--duration={case.duration_s}s", f"--seed={len(results)}"]
        command.append(f"--repeats={max(map(missing.count, missing))}")
        missing = list(dict.fromkeys(missing))
    if subprocess.run([*command, "--algorithms", ",".join(missing)], stdout=sys.stderr).returncode:
        sys.exit(f"{case.scenario} failed; run this again to go on")
    path.rename(path.with_suffix(".json"))


def cell(values: list[float], with_interval: bool) -> str:
    figure = estimate(values)
    return figure.text() if with_interval and values[1:] else f"{figure.mean:.2f}"


def table(
    cells: Cells, figure: Callable[[Run], float], *, intervals: bool = False
) -> Iterator[str]:
    columns = list({column: None for row in cells.values() for column in row})
    yield "| Scenario | " + " | ".join(columns) + " |"
    yield "|---" * (len(columns) + 1) + "|"
    for scenario, row in cells.items():
        texts = []
        for values in ([figure(run) for run in row.get(column, [])] for column in columns):
            texts.append(cell(values, intervals) if values else "")
        yield f"| `{scenario}` | " + " | ".join(texts) + " |"


def retransmitted(run: Run) -> float:
    segments = sum(job.segments or 0 for job in run.jobs)
    return sum(job.retransmissions or 0 for job in run.jobs) / segments if segments else 0.0


def equal_weights(cells: Cells) -> Iterator[bool]:
    for row in cells.values():
        for job in zip(*(run.jobs for runs in row.values() for run in runs), strict=True):
            if job[0].weights:
                yield len({each.weights for each in job}) == 1


def text(cells: Cells, results: list[Result]) -> Iterator[str]:
    yield from table(cells, lambda run: run.mean_slowdown, intervals=True)
    commits = " and ".join(sorted({f"`{result.commit}`" for result in results}))
    yield from ["", f"Mean slowdown, measured on {commits}; {results[0].machine}."]
    yield "A cell with ± gives the mean of its runs and its 95% interval; any other is one run."
    ours = [
        r for row in cells.values() for runs in row.values() for r in runs if r.algorithm == "mlcc"
    ]
    if ours:
        unfair = max(run.worst_slowdown / run.mean_slowdown for run in ours) - 1
        yield f"In MLCC's runs, no job was more than {unfair:.1%} above the mean, and at most"
        yield f"{max(map(retransmitted, ours)):.2%} of the replayer's segments were retransmitted."
    if verdicts := list(equal_weights(cells)):
        yield f"Real jobs whose weights were equal in all runs: {sum(verdicts)} of {len(verdicts)}."
    yield from ["", "<details><summary>The worst job, and the p99 of iterations</summary>", ""]
    yield from table(cells, lambda run: run.worst_slowdown)
    yield ""
    yield from table(cells, lambda run: run.p99_slowdown)
    yield from ["", "</details>"]
    crossed = {s: row for s, row in cells.items() if any(runs[0].cross for runs in row.values())}
    if crossed:
        yield from ["", "Cross traffic, in Gbit/s both ways together:", ""]
        yield from table(crossed, lambda run: sum(c.bytes_per_s for c in run.cross or ()) * 8e-9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=list(SECTIONS))
    parser.add_argument("--tables-only", action="store_true", help="run nothing")
    args = parser.parse_args()
    for section in args.sections:
        (folder := ROOT / "results" / section).mkdir(parents=True, exist_ok=True)
        cells: Cells = defaultdict(lambda: defaultdict(list))
        results = []
        for case in SECTIONS[section]:
            if not args.tables_only:
                complete(case, folder)
            results += (own := saved(case, folder))
            for run in undisturbed(own):
                queues = f", {case.queues} queues" if case.queues > 1 else ""
                cells[case.scenario][f"`{run.algorithm}`{queues}"].append(run)
            if set(case.algorithms.split()) - {run.algorithm for run in undisturbed(own)}:
                sys.exit(f"{case.scenario} lacks an undisturbed run, so {PAGE.name} is unchanged")
        print(tables := "\n".join(text(cells, results)))
        before, rest = PAGE.read_text().split(start := f"<!-- {section} tables -->\n")
        PAGE.write_text(before + start + tables + rest[rest.index("\n<!-- end -->") :])


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("interrupted; run this again to go on")
