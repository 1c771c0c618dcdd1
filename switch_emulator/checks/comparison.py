"""Compares a job's pace under plain TCP with those under steering."""

import math
from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

_STUDENT = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 20: 2.09, 60: 2.0}
"""The factor of a 95% interval, from this many degrees of freedom on."""


class Lap(NamedTuple):
    s_per_byte: float
    """Not by iteration, since contention can make several of those look like one."""
    spell: int
    """The stretch of plain TCP or of steering that it lies in."""


class Gain(NamedTuple):
    """How much longer plain TCP takes, as a share of the steered time, with 95% confidence."""

    value: float
    margin: float


def compare(plain: Collection[Lap], steered: Collection[Lap]) -> Gain | None:
    if min(len(plain), len(steered)) < 2:
        return None
    logs = [[math.log(lap.s_per_byte) for lap in laps] for laps in (plain, steered)]
    freedom = len(plain) + len(steered) - 2
    # A few laps may be alike by chance, so neither side is taken for steadier than both together.
    pooled = sum(_variance(own) * (len(own) - 1) for own in logs) / freedom
    error = sum(
        max(max(_variance(own), pooled) / len(own), _between_spells(laps))
        for own, laps in zip(logs, (plain, steered), strict=True)
    )
    ratio = fmean(lap.s_per_byte for lap in plain) / fmean(lap.s_per_byte for lap in steered)
    factor = min(factor for least, factor in _STUDENT.items() if least <= freedom)
    return Gain(ratio - 1, ratio * factor * math.sqrt(error))


def _between_spells(laps: Collection[Lap]) -> float:
    """Jobs keep their phases through a spell, so spells can differ more than their laps suggest."""
    means = [
        fmean(math.log(lap.s_per_byte) for lap in laps if lap.spell == spell)
        for spell in {lap.spell for lap in laps}
    ]
    return _variance(means) / len(means) if len(means) > 1 else 0.0


def _variance(values: list[float]) -> float:
    """The standard library's works in exact fractions, which takes twenty times as long."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)
