"""Means over repeats, with their intervals.

A whole run is one observation. Its iterations are not, since jobs keep their phases through it.
"""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np

from mlcc_lab.results.files import Estimate, Result, Run, Summary

CONFIDENCE = 0.95


def playing_order(algorithms: int, repeats: int) -> list[tuple[int, int]]:
    """Pairs of a repeat and an algorithm: A B, B A, A B. A machine that drifts favours neither."""
    forward = range(algorithms)
    return [(n, i) for n in range(repeats) for i in (reversed(forward) if n % 2 else forward)]


def summarise_repeats(runs: Sequence[Run], repeats: int) -> list[Summary]:
    """`runs` are in playing order. An algorithm that was listed twice has two entries."""
    places: list[list[int]] = [[] for _ in range(len(runs) // repeats)]
    for place, (_, algorithm) in enumerate(playing_order(len(places), repeats)):
        places[algorithm].append(place)

    def summary(own: list[int]) -> Summary:
        pairs = zip(own, places[0], strict=True)
        differences = [runs[i].mean_slowdown - runs[first].mean_slowdown for i, first in pairs]
        return Summary(
            algorithm=runs[own[0]].algorithm,
            runs=own,
            mean_slowdown=estimate([runs[i].mean_slowdown for i in own]),
            worst_slowdown=estimate([runs[i].worst_slowdown for i in own]),
            p99_slowdown=estimate([runs[i].p99_slowdown for i in own]),
            difference=None if own is places[0] else estimate(differences),
        )

    return list(map(summary, places))


def summaries(result: Result) -> list[Summary]:
    """Of any result. Without repeats, each run stands for itself."""
    return result.summary or [
        entry.model_copy(update={"difference": None}) for entry in summarise_repeats(result.runs, 1)
    ]


def median_run(result: Result, summary: Summary) -> Run:
    """The repeat that pictures show. Of two in the middle, the slower."""
    runs = sorted((result.runs[i] for i in summary.runs), key=lambda run: run.mean_slowdown)
    return runs[len(runs) // 2]


def estimate(values: Sequence[float]) -> Estimate:
    mean = fmean(values)
    if len(values) < 2:
        return Estimate(mean=round(mean, 4))
    margin = _student(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return Estimate(mean=round(mean, 4), low=round(mean - margin, 4), high=round(mean + margin, 4))


def _student(freedom: int) -> float:
    """Student's factor. With t = √freedom · tan θ, θ has the density cos^(freedom - 1)."""
    edges = np.linspace(0, math.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))
