"""The datapath inside ns-3. Simulated time is the same in each run."""

import sys
from pathlib import Path
from statistics import fmean

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from packets import Case, times

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_at_400_gbit_a_pair_loses_under_half_of_what_it_does_under_dctcp():
    ours, theirs = (
        fmean(times(Case("all-to-all", 400, *control))) - 1
        for control in [("mlcc", False, 50), ("dctcp", True)]
    )
    assert ours < theirs / 2


def test_a_lone_job_is_as_fast_as_under_cubic():
    ours, theirs = (
        times(Case("all-to-all", 400, control, False, 50, is_alone=True))
        for control in ("mlcc", "cubic")
    )
    assert ours == pytest.approx(theirs, rel=0.01)
