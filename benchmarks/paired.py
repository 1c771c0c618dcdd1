"""Plays a scenario under Cubic and under MLCC with the same starts, and compares each job's times.

Runs are kept in the results folder, so an interrupted benchmark goes on where it stopped.
"""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from asking import start_command

from mlcc_lab.results.files import WARM_UP
from mlcc_lab.testbed import Testbed, owned_testbed, replay
from mlcc_workloads.scenarios import Scenario

RESULTS = Path("results")


class Played(NamedTuple):
    iterations_s: dict[str, list[float]]
    saved_percent: float = 0.0
    """As `mlcc savings` says at the end."""
    log: str = ""
    """Of all daemons."""
    periods_s: dict[str, float] | None = None
    """As `mlcc status` says at the end."""

    @property
    def rate_warnings(self) -> int:
        return self.log.count(" is measured at ")


class Comparison(NamedTuple):
    """Each job's times under MLCC, over those under Cubic."""

    means: list[float]
    p99s: list[float]
    saved_percent: float
    """Of the time that the same iterations take under Cubic, on all of their hosts."""
    ours: Played


Beside = Callable[[Testbed], AbstractContextManager[object]]
"""What else goes on during a run."""


def play(
    scenario: Scenario, algorithm: str, seconds: float, path: Path, beside: Beside = nullcontext
) -> Played:
    if not path.exists():
        answers: dict[str, Any] = {}

        def ask_at_the_end(done: float) -> None:
            for command in ("status", "savings") if done >= 1 and algorithm == "mlcc" else ():
                answer = start_command(testbed, command, "--json").communicate()[0]
                answers[command] = json.loads(answer)

        with owned_testbed() as testbed:
            testbed.build(scenario.network, algorithm)
            with beside(testbed):
                times, _ = replay(testbed, scenario.jobs, 10**9, ask_at_the_end, duration_s=seconds)
            played = Played({job.name: job.iterations_s for job in times if not job.cross_size})
            if answers:
                played = played._replace(
                    saved_percent=answers["savings"]["total"]["percent"]["value"],
                    log="".join(map(testbed.log, testbed.daemons)),
                    periods_s={job["name"]: job["period"] for job in answers["status"]["jobs"]},
                )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(played))
    return Played(*json.loads(path.read_text()))


def compare(
    scenario: Scenario, seconds: float, name: str, beside: Beside = nullcontext
) -> Comparison:
    """`name` is a path in the results folder."""
    theirs, ours = (
        play(scenario, algorithm, seconds, RESULTS / f"{name}.{algorithm}.json", beside)
        for algorithm in ("cubic", "mlcc")
    )
    means, p99s, used_s, plain_s = [], [], 0.0, 0.0
    for job in (job for job in scenario.jobs if not job.cross):
        own, other = (played.iterations_s[job.name][WARM_UP:] for played in (ours, theirs))
        means.append(fmean(own) / fmean(other))
        p99s.append(float(np.percentile(own, 99) / np.percentile(other, 99)))
        used_s += sum(own) * len(job.all_hosts)
        plain_s += sum(own) * len(job.all_hosts) / means[-1]
    return Comparison(means, p99s, 100 * (1 - used_s / plain_s), ours)
