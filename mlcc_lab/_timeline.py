"""Who used the most shared link when: taken from the bytes that arrived, and drawn."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mlcc._errors import UserError
from mlcc._topology import Link
from mlcc_lab._replay import Arrival
from mlcc_lab._results import JobTimes, Json
from mlcc_workloads._replayer import SAMPLE_S
from mlcc_workloads._scenario import Scenario

BINS = 200
PERIODS = 5
"""The timeline spans about this many of the slowest job's iterations."""


def timeline(scenario: Scenario, times: Sequence[JobTimes], arrivals: Sequence[Arrival]) -> Json:
    """Each job's share of the link, in bins, just before the first job stopped."""
    topology, link = scenario.network.topology(), _most_shared_link(scenario)
    span_s = PERIODS * max(job.steady_mean_s for job in times)
    bin_s = SAMPLE_S * max(3, round(span_s / BINS / SAMPLE_S))
    end_s = min(job.marks_s[-1] for job in times)
    start_s = max(0.0, end_s - span_s)
    shares = {job.name: np.zeros(int((end_s - start_s) / bin_s)) for job in times}
    for arrival in arrivals:
        at = int((arrival.time_s - start_s) // bin_s)
        if 0 <= at < len(shares[arrival.job]) and link in topology.path(arrival.src, arrival.dst):
            shares[arrival.job][at] += arrival.size / bin_s / topology.capacity[link]
    jobs = {name: own.round(3).tolist() for name, own in shares.items()}
    return {"link": link, "start_s": round(start_s, 6), "bin_s": round(bin_s, 6), "jobs": jobs}


def draw(result: Json, path: Path) -> None:
    from matplotlib.figure import Figure  # half a second to import, and seldom needed

    runs = result["runs"]
    figure = Figure(figsize=(9, 0.7 + 1.5 * len(runs)), layout="constrained")
    rows = figure.subplots(len(runs), sharex=True, squeeze=False)[:, 0]
    for axes, run in zip(rows, runs, strict=True):
        line = run["timeline"]
        shares = np.array(list(line["jobs"].values()))
        seconds = np.arange(shares.shape[1]) * line["bin_s"]
        areas = axes.stackplot(seconds, shares * 100, step="post", linewidth=0)
        title = f"{run['algorithm']}: mean slowdown {run['mean_slowdown']:.2f}"
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.set(ylim=(0, 110), ylabel="% of link")
        axes.spines[["top", "right"]].set_visible(False)
    shortest = min(
        len(next(iter(r["timeline"]["jobs"].values()))) * r["timeline"]["bin_s"] for r in runs
    )
    rows[-1].set(xlabel="seconds", xlim=(0, shortest or 1))
    legend = figure.legend(
        areas, [f"job {name}" for name in line["jobs"]], loc="outside right upper"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle(f"{result['scenario']}: who used {line['link']} when", parse_math=False)
    try:
        figure.savefig(path, dpi=110)
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _most_shared_link(scenario: Scenario) -> Link:
    topology = scenario.network.topology()
    users: dict[Link, set[str]] = {}
    for job in scenario.jobs:
        for send in (send for step in job.steps(job.size) for send in step):
            for link in topology.path(send.src, send.dst):
                users.setdefault(link, set()).add(job.name)
    return max(users, key=lambda link: len(users[link]))
