"""Whether a group is steered, given the times that its jobs get each way."""

import random
from itertools import pairwise
from statistics import fmean

import pytest

from mlcc.model import JobName, Span
from switch_emulator.checks import Member, Trials, Why, decide
from switch_emulator.checks.comparison import Sample, compare


def member(label, *figures):
    return Member(Trials(JobName(0, label)), *figures)


class Group:
    """Two jobs that take 1 s alone. Each way has a time for both, or one for each."""

    def __init__(self, plain, steered, *, noise=0.005, seed=0, sockets=(1, 1), spread=0.0):
        self.times, self.noise, self.rng = {False: plain, True: steered}, noise, random.Random(seed)
        self.members = [
            member(name, 1.0, count, 1.0) for name, count in zip("ab", sockets, strict=True)
        ]
        self.now, self.setting, self.spread = 0.0, "together", spread
        self.history, self.reason = [], ""

    def time(self, steered, i):
        time = self.times[steered]
        return (time[i] if isinstance(time, tuple) else time) * self.rng.gauss(1, self.noise)

    def run(self, samples):
        """Returns the share of them that were steered."""
        for _ in range(samples):
            for each in self.members:
                each.trials.set_setting(self.now, self.setting, self.now)
            self.reason = str(decide(self.now, self.members) or "")
            times = [self.time(not self.reason, i) for i in range(2)]
            for each, time in zip(self.members, times, strict=True):
                size = 1 + self.rng.uniform(-self.spread, self.spread) if self.spread else 1
                each.trials.add_samples([Span(self.now, time, size, 1)])
            self.now += max(times)
            self.history.append((not self.reason, fmean(times)))
        return fmean(steered for steered, _ in self.history[-samples:])


def test_jobs_are_timed_twice_and_then_steered():
    group = Group(1.46, 1.0)
    assert (group.run(2), group.run(100)) == (0, 1)
    assert group.members[0].trials.record.gain.value == pytest.approx(0.46, abs=0.02)


def test_a_job_may_wait_once_for_its_turn_but_not_every_time():
    once, always = (Group((0.43, 0.6), (0.6, 0.43), noise=0) for _ in range(2))
    once.run(4)
    once.times[True] = 0.43
    assert once.run(50) == 1
    always.run(8)
    assert always.reason == "steering made job 'a' slower"


@pytest.mark.parametrize("seed", range(10))
def test_bytes_that_vary_hide_no_gain(seed):
    group = Group(1.12, 1.06, seed=seed, spread=0.15)
    assert (group.run(2), group.run(100)) == (0, 1)


@pytest.mark.parametrize(
    ("steered", "reason"),
    [
        (1.5, "steering made job 'a' slower"),
        (1.25, "steering made these jobs 4% slower"),
        ((1.0, 1.32), "steering made job 'b' 10% slower"),
    ],
)
def test_steering_that_does_not_help_ends(steered, reason):
    group = Group(1.2, steered, noise=0)
    while not group.run(1):
        pass
    while group.run(1):
        pass
    assert group.reason == reason
    assert len(group.history) <= (5 if steered == 1.5 else 8)


def test_unlike_jobs_are_not_steered_before_their_phases_have_settled():
    group = Group(1.46, 1.0)
    group.members[1] = group.members[1]._replace(alone_s_per_byte=0.5, is_settled=False)
    assert group.run(20) == 0
    group.members[1] = group.members[1]._replace(is_settled=True)
    assert group.run(20) == 1


def test_a_baseline_of_a_part_of_the_iteration_is_taken_again_at_once():
    group = Group(1.46, 1.0)
    group.run(4)
    group.members[0].trials.add_samples([Span(group.now, 1.0, 20, 1)])
    assert decide(group.now + 1, group.members).why is Why.BASELINE


def test_steering_that_shows_nothing_ends_after_three_baselines():
    group = Group(1.2, 1.2, noise=0)
    while group.reason != "steering could not be shown to help":
        group.run(1)
        assert len(group.history) < 200
    assert sum(a[0] and not b[0] for a, b in pairwise(group.history)) == 3


def test_a_job_that_finishes_no_iteration_is_judged_by_its_bytes():
    group = Group(1.2, 1.0, noise=0)
    group.run(4)
    starved, sent = group.members[1].trials, 0
    starved.current.forget(True)
    for second in range(5):
        starved.add_bytes(group.now + second, sent := sent + 0.1, 0)
    assert str(decide(group.now + 5, group.members)) == "steering made job 'b' slower"


def test_a_job_that_pauses_is_not_taken_for_starved():
    group = Group(1.2, 1.0, noise=0)
    group.run(10)
    for second in range(20):
        group.members[1].trials.add_bytes(group.now + second, None if second % 3 else 5, 0)
    assert decide(group.now + 20, group.members) is None


def test_a_job_with_no_period_is_not_judged():
    group = Group((1.46, 1.0), (1.0, 3.0))
    group.members[1] = group.members[1]._replace(alone_s_per_byte=0)
    assert (group.run(2), group.run(100)) == (0, 1)


@pytest.mark.parametrize(("steered", "stays"), [((1.19, 1.7), True), ((1.4, 1.0), False)])
def test_the_check_overrules_a_weight_only_if_the_heavier_job_loses(steered, stays):
    group = Group(1.2, steered)
    group.members[0] = group.members[0]._replace(weight=2)
    assert (group.run(100) > 0.9) == stays


def test_jobs_whose_first_samples_come_late_still_get_their_baseline_first():
    group = Group(1.46, 1.0)
    for each in group.members:
        each.trials.set_setting(0, group.setting, 0)
    group.now = 60
    group.run(10)
    assert [steered for steered, _ in group.history] == [False] * 2 + [True] * 8


def test_a_job_may_lose_what_it_had_gained_by_its_sockets():
    assert Group((2.7, 1.1), (1.2, 1.6), sockets=(1, 8)).run(100) == 0.98


def test_jobs_that_run_as_fast_as_alone_stay_steered_though_a_baseline_shows_no_gain():
    assert Group(1.0, 1.0).run(100) == 0.98


@pytest.mark.parametrize(
    ("plain", "steered"), [(1.46, 1.0), (1.15, 1.09), (1.2, 1.2), (1.2, 1.3), (1.2, 5.0)]
)
def test_trying_the_other_way_costs_under_one_percent(plain, steered):
    group = Group(plain, steered, noise=0.03)
    group.run(9000)
    assert fmean(time for _, time in group.history) < 1.01 * min(plain, steered)
    assert len({way for way, _ in group.history[100:]}) == 2


def test_steering_that_turns_bad_ends_within_a_few_samples():
    group = Group(1.46, 1.0)
    group.run(50)
    group.times[True] = 3.0
    assert group.run(50) <= 8 / 50
    assert "slower" in group.reason


def test_a_passing_fault_in_the_first_trial_costs_only_a_short_wait():
    group = Group(1.05, 1.2)
    group.run(8)
    assert "slower" in group.reason
    group.times[True] = 1.0
    group.run(12)
    assert group.run(100) == 1


def test_steering_comes_back_when_plain_jobs_drift_into_each_other():
    group = Group(1.05, 1.1)
    assert group.run(30) == 10 / 30  # two trials
    for _ in range(40):
        group.times[False] += 0.01
        group.run(1)
    assert group.run(50) == 1


def test_a_later_baseline_waits_for_the_turns_to_wear_off():
    class Drifting(Group):
        def time(self, steered, i):
            plain_for = next((n for n, (way, _) in enumerate(reversed(self.history)) if way), 60)
            return 1.0 if steered else 1 + 0.46 * min(plain_for / 60, 1)

    group = Drifting(None, None)
    group.run(10)
    while group.run(1):
        pass
    assert 0.2 < group.run(100) < 0.4
    assert group.members[0].trials.record.gain.value == pytest.approx(0.46, abs=0.02)


def test_short_visits_stop_no_turns():
    group = Group(1.46, 1.0)
    group.run(20)
    for visitor in range(10):
        group.setting = f"with visitor {visitor}"
        assert group.run(6) == 1
        group.setting = "together"
        assert group.run(8) == 1


def test_new_rivals_that_stay_bring_baselines_ever_more_seldom():
    group = Group(1.46, 1.0)
    group.run(20)
    shares = []
    for visitor in range(32):
        group.setting = f"with visitor {visitor}"
        shares.append(group.run(20))
    assert shares[0] == 0.9
    assert sum(share < 1 for share in shares) <= 7


def test_a_loss_is_not_forgotten_when_the_rivals_change():
    group = Group(1.0, 2.0)
    for visitor in range(40):
        group.setting = f"with visitor {visitor}"
        group.run(10)
    assert sum(steered for steered, _ in group.history) <= 8


@pytest.mark.parametrize(("weight", "why"), [(1, Why.NO_PERIOD), (9, None)])
def test_jobs_with_no_period_are_steered_only_for_unequal_weights(weight, why):
    group = [member("a", 1, 1, 0), member("b", weight, 1, 0)]
    for each in group:
        each.trials.set_setting(0, None, 0)
    reason = decide(0, group)
    assert (reason and reason.why) == why


@pytest.mark.parametrize("plain_samples", [2, 8, 32])
def test_the_interval_holds_the_true_gain_nineteen_times_in_twenty(plain_samples):
    rng = random.Random(1)

    def samples(mean, count):
        return [Sample(mean * rng.gauss(1, 0.05), 0) for _ in range(count)]

    gains = [compare(samples(1.3, plain_samples), samples(1.0, 20)) for _ in range(400)]
    assert 0.93 <= fmean(abs(gain.value - 0.3) <= gain.margin for gain in gains) < 1
