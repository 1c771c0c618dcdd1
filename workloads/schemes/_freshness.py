"""Freshness tuning: the waiting time and the threshold that would have suited the last epoch.

A worker that restarts after waiting gains the others' pushes of that time. It also pushes that much
later, which hides its update from those who pull meanwhile: (workers - 1) / period a second.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np


def tune(pushes: Sequence[tuple[float, int]]) -> tuple[float, float] | None:
    """From each push's time and worker, in order. None where no wait gains more than it loses."""
    times: dict[int, list[float]] = {}
    for time, worker in pushes:
        times.setdefault(worker, []).append(time)
    # A worker pulls as it pushes. So each span to its next push shows what it missed, and when.
    spans = [(worker, *span) for worker, own in times.items() for span in pairwise(own)]
    delays = np.sort(
        [
            t - start
            for own, start, end in spans
            for t, who in pushes
            if start < t < end and who != own
        ]
    )
    if not len(delays):
        return None
    hidden_per_s = (len(times) - 1) / fmean(end - start for _, start, end in spans)
    net = np.arange(1, len(delays) + 1) / len(spans) - delays * hidden_per_s
    if net[best := int(net.argmax())] <= 0:
        return None
    return float(delays[best]), float(delays[best] * hidden_per_s)
