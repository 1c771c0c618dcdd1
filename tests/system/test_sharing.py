"""Real jobs whose hosts belong to two of three switches."""

import pairs
import pytest
import shared
from rig import eventually

pytestmark = pytest.mark.kernel


def test_jobs_that_span_two_switches_take_turns_and_outlive_one():
    with shared.three_switches(is_split=True) as testbed:
        shared.start_pair(testbed)
        assert [job["steering"] for job in shared.await_turns(testbed)] == ["TURNS"] * 2
        lost = shared.owner(testbed, "h1")
        assert lost != shared.owner(testbed, "h2")
        shared.await_new_turns(testbed, lambda: shared.cut_off(testbed, lost))
        assert shared.owner(testbed, "h1") != lost
        done = len(pairs.iteration_ends(testbed, "a"))
        eventually(lambda: len(pairs.iteration_ends(testbed, "a")) > done + 2)
