"""Two real DDP jobs on the testbed's `pair` network, with a timed wait for a GPU. It needs root."""

import sys
from pathlib import Path

from mlcc_lab._machine import watch_steal
from mlcc_lab._results import JobTimes, make_result, print_result, summarise_run

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/system")]
from standing import standing, train  # type: ignore[import-not-found]

ITERATIONS = 60


def main() -> None:
    stolen = watch_steal()
    with standing("cubic"):
        alone_s = JobTimes("a", train("a", ITERATIONS // 2)["a"]["marks_s"]).steady_mean_s
    runs, weights = [], set()
    for algorithm in ("cubic", "bbr", "mlcc"):
        with standing(algorithm):
            jobs = train("ab", ITERATIONS)
        times = [JobTimes(name, job["marks_s"]) for name, job in jobs.items()]
        runs.append(summarise_run(algorithm, times, dict.fromkeys(jobs, alone_s)))
        weights.add(tuple(job["weights"] for job in jobs.values()))
    print_result(make_result("ddp", runs, simulated=False), as_json=False)
    print(
        f"Alone: {alone_s:.3f} s. The weights are {'equal' if len(weights) == 1 else 'DIFFERENT'}."
    )
    stolen("the benchmark")


if __name__ == "__main__":
    main()
