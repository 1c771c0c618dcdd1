"""Compares a job's pace under plain TCP with those under steering."""

import math
from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

_STUDENT = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 20: 2.09, 60: 2.0}
"""The factor of a 95% interval, from this many degrees of freedom on."""


class Sample(NamedTuple):
    """A job's pace over a run of whole iterations."""

    s_per_byte: float
    """Not by iteration, since contention can make several of those look like one."""
    period: int
    """The number of the trial period, of plain TCP or of steering, that it lies in."""
    seconds: float = 0.0


class Gain(NamedTuple):
    """How much longer plain TCP takes, as a share of the steered time, with 95% confidence."""

    value: float
    margin: float


def compare(plain: Collection[Sample], steered: Collection[Sample]) -> Gain | None:
    if min(len(plain), len(steered)) < 2:
        return None
    logs = [[math.log(sample.s_per_byte) for sample in samples] for samples in (plain, steered)]
    freedom = len(plain) + len(steered) - 2
    # A few samples may be alike by chance, so neither side counts as steadier than both together.
    pooled = sum(_variance(own) * (len(own) - 1) for own in logs) / freedom
    error = sum(
        max(max(_variance(own), pooled) / len(own), _between_periods(samples))
        for own, samples in zip(logs, (plain, steered), strict=True)
    )
    ratio = fmean(sample.s_per_byte for sample in plain) / fmean(
        sample.s_per_byte for sample in steered
    )
    factor = min(factor for least, factor in _STUDENT.items() if least <= freedom)
    return Gain(ratio - 1, ratio * factor * math.sqrt(error))


def _between_periods(samples: Collection[Sample]) -> float:
    """Jobs keep their phases through a trial period, so these differ more than their samples."""
    means = [
        fmean(math.log(sample.s_per_byte) for sample in samples if sample.period == period)
        for period in {sample.period for sample in samples}
    ]
    return _variance(means) / len(means) if len(means) > 1 else 0.0


def _variance(values: list[float]) -> float:
    """The standard library's works in exact fractions, which takes twenty times as long."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)
