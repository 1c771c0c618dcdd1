"""Draws results. A job has one colour in all pictures, and so has an algorithm."""

import warnings
from collections.abc import Sequence
from statistics import fmean
from typing import IO, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mlcc.model import printable
from mlcc_lab.results import JobResult, Result, Run, Summary, median_run, summaries

WIDTH = 9
MAX_LEGEND = 12

matplotlib.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 10,
        "figure.constrained_layout.use": True,
        "legend.frameon": False,
        "svg.fonttype": "none",
        "text.parse_math": False,
    }
)


def save_figure(figure: Figure, file: IO[bytes], kind: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that the font lacks, and crowded layouts
        figure.savefig(file, format=kind, dpi=110)


def draw_repeats(result: Result) -> Figure:
    figure = Figure((WIDTH, 3.2))
    axes = figure.subplots()
    for i, summary in enumerate(summaries(result)):
        own = [result.runs[place].mean_slowdown for place in summary.runs]
        axes.plot(range(1, len(own) + 1), own, "o", color=_of_algorithm(i))
        axes.axhline(summary.mean_slowdown.mean, color=_of_algorithm(i), linewidth=0.8)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="repeat, each with its own starts", ylabel="mean slowdown")
    _algorithm_legend(figure, result)
    return figure


def draw_slowdowns(result: Result) -> Figure:
    figure, jobs = Figure((WIDTH, 3.2)), _job_names(result)
    axes, width = figure.subplots(), 0.8 / len(entries := summaries(result))
    for i, summary in enumerate(entries):
        own: dict[str, list[float]] = {}
        for job in _jobs(result, summary):
            own.setdefault(job.name, []).append(job.slowdown)
        places = [jobs.index(name) - 0.4 + (i + 0.5) * width for name in own]
        axes.bar(places, list(map(fmean, own.values())), width * 0.92, color=_of_algorithm(i))
    axes.axhline(1, color="black", linewidth=0.8)
    if len(jobs) <= MAX_LEGEND:
        axes.set_xticks(range(len(jobs)), list(map(_label, jobs)))
    axes.set(xlabel="job", ylabel="slowdown")
    _algorithm_legend(figure, result)
    return figure


def draw_iterations(result: Result) -> Figure:
    figure, rows, runs = _one_row_per_algorithm(result)
    jobs = _job_names(result)
    for axes, run in zip(rows, runs, strict=True):
        for job in run.jobs:
            ends = job.start_s + np.cumsum(job.iterations_s)
            axes.plot(ends, job.iterations_s, ".-", color=_of_job(jobs, job.name), lw=0.8, ms=3)
        axes.set_ylabel("iteration, s")
    rows[-1].set_ylim(bottom=0)
    rows[-1].set_xlabel("seconds into the run")
    _job_legend(figure, jobs, jobs)
    return figure


def draw_distribution(result: Result) -> Figure:
    figure = Figure((WIDTH, 3.2))
    axes = figure.subplots()
    for i, summary in enumerate(summaries(result)):
        jobs = _jobs(result, summary)
        own = [t / job.alone_s for job in jobs for t in job.iterations_s[slice(*job.counted)]]
        axes.step(sorted(own), np.linspace(0, 100, len(own) + 1)[1:], color=_of_algorithm(i))
    axes.set(xlabel="an iteration's slowdown", ylabel="% of iterations at or below")
    _algorithm_legend(figure, result)
    return figure


def draw_timeline(result: Result, link: str) -> Figure:
    figure, rows, runs = _one_row_per_algorithm(result)
    jobs, shown, spans = _job_names(result), dict[str, None](), []
    for axes, run in zip(rows, runs, strict=True):
        for line in (line for line in run.timelines if line.link == link):
            shares = np.array(list(line.jobs.values())) * 100
            seconds = np.arange(shares.shape[1]) * line.bin_s
            colours = [_of_job(jobs, name) for name in line.jobs]
            axes.stackplot(seconds, shares, step="post", linewidth=0, colors=colours)
            shown |= dict.fromkeys(line.jobs)
            spans.append(len(seconds) * line.bin_s)
        axes.set(ylim=(0, 110), ylabel="% of link")
    rows[-1].set(xlabel=f"seconds on {printable(link)}", xlim=(0, min(spans, default=0) or 1))
    _job_legend(figure, jobs, list(shown))
    return figure


def _one_row_per_algorithm(result: Result) -> tuple[Figure, list[Axes], list[Run]]:
    runs = [median_run(result, summary) for summary in summaries(result)]
    figure = Figure((WIDTH, 0.5 + 1.4 * len(runs)))
    rows = list(figure.subplots(len(runs), sharex=True, sharey=True, squeeze=False)[:, 0])
    for axes, run in zip(rows, runs, strict=True):
        repeat = "" if run.repeat is None else f", repeat {run.repeat + 1}"
        axes.set_title(f"{_label(run.algorithm)}{repeat}: mean slowdown {run.mean_slowdown:.2f}")
    return figure, rows, runs


def _jobs(result: Result, summary: Summary) -> list[JobResult]:
    return [job for place in summary.runs for job in result.runs[place].jobs]


def _job_names(result: Result) -> list[str]:
    return list({job.name: None for run in result.runs for job in run.jobs})


def _of_job(jobs: list[str], name: str) -> str:
    return f"C{jobs.index(name)}" if name in jobs else "lightgrey"  # cross traffic


def _of_algorithm(index: int) -> Any:
    palette = ["#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#999999"]
    return [*palette, "#332288", "#ee7733", "#000000"][index % 10]


def _job_legend(figure: Figure, jobs: list[str], shown: Sequence[str]) -> None:
    _legend(figure, "job", [(name, _of_job(jobs, name)) for name in shown])


def _algorithm_legend(figure: Figure, result: Result) -> None:
    names = [summary.algorithm for summary in summaries(result)]
    _legend(figure, "", [(name, _of_algorithm(i)) for i, name in enumerate(names)])


def _legend(figure: Figure, title: str, entries: list[tuple[str, str]]) -> None:
    if len(entries) <= MAX_LEGEND:
        patches = [Patch(color=colour) for _, colour in entries]
        labels = [_label(name) for name, _ in entries]
        figure.legend(patches, labels, title=title, loc="outside right upper")


def _label(name: str) -> str:
    return printable(name if len(name) <= 32 else f"{name[:31]}…")
