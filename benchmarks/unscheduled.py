"""MLCC beside Cubic where it schedules nothing: alone, with no switch, observing. It needs root."""

import json
import subprocess
from statistics import fmean

from asking import start_command

from mlcc_lab.results import JobTimes, summarise_run, watch_steal
from mlcc_lab.testbed import owned_testbed, replay
from mlcc_workloads.scenarios import Scenario, find_scenario, load_scenario

ITERATIONS = 30


def period_s(scenario: Scenario, algorithm: str, *, switch_dies: bool = False) -> float:
    with owned_testbed() as testbed:
        testbed.build(scenario.network, algorithm)
        if switch_dies:
            testbed.daemons.pop("switch").kill()
        times, _ = replay(testbed, scenario.jobs, ITERATIONS)
    return mean_period_s(times)


def mean_period_s(times: list[JobTimes]) -> float:
    run = summarise_run("", times, {job.name: 1.0 for job in times})
    return fmean(job.slowdown for job in run.jobs)


def observe(scenario: Scenario) -> tuple[float, float]:
    """The saving that is predicted, and the period meanwhile."""
    asking: list[subprocess.Popen[bytes]] = []
    with owned_testbed() as testbed:

        def ask_near_the_end(done: float) -> None:
            if done >= 0.8 and not asking:
                asking.append(start_command(testbed, "status", "--json"))

        testbed.build(scenario.network, "mlcc", observe=True)
        times, _ = replay(testbed, scenario.jobs, ITERATIONS, ask_near_the_end)
        saving = json.loads(asking[0].communicate()[0])["prediction"]["saving"]
    return saving, mean_period_s(times)


def main() -> None:
    stolen = watch_steal()
    print("| Scenario | One job alone | With the switch dead | Saving predicted | ", end="")
    print("Measured against the observed run | Against Cubic's run |\n|---|---|---|---|---|---|")
    for name in ("pair", "quad"):
        scenario = load_scenario(find_scenario(name))
        lone = scenario.model_copy(update={"jobs": scenario.jobs[:1]})
        alone = period_s(lone, "mlcc") / period_s(lone, "cubic")
        cubic_s = period_s(scenario, "cubic")
        dead = period_s(scenario, "mlcc", switch_dies=True) / cubic_s
        (predicted, observed_s), mlcc_s = observe(scenario), period_s(scenario, "mlcc")
        savings = [f"{x:.0%}" for x in (predicted, 1 - mlcc_s / observed_s, 1 - mlcc_s / cubic_s)]
        print(f"| `{name}` | {alone:.3f} | {dead:.3f} | {' | '.join(savings)} |")
    stolen("the benchmark")


if __name__ == "__main__":
    main()
