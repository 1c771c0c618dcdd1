"""A job's traffic as its agent sees it. Sizes are MB, sent at 100 MB/s unless a test says so."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccp_agent.progress import JobMonitor, TransferMonitor

MB = 1_000_000
MIN_SILENCE_S = 0.0008


class Job:
    """It has one transfer. `reports` are what the switch would get."""

    def __init__(self):
        self.monitor = JobMonitor()
        self.transfer = TransferMonitor(self.monitor)
        self.now, self.position, self.silence_s = 0.0, 0, 1.0
        self.reports = []

    def start(self, size=0):
        if self.silence_s >= MIN_SILENCE_S:
            self.monitor.start_burst(self.now, self.silence_s, self.position)
        self._observe(size, busy=True)

    def send(self, size, rate=100):
        self.start()
        self.now, self.silence_s = self.now + size / rate, 0.0
        self._observe(size, busy=False)

    def wait(self, seconds):
        if (deadline := self.transfer.deadline) and deadline <= self.now + seconds:
            self.reports.append(self.transfer.expire(deadline))
        self.now += seconds
        self.silence_s += seconds

    def iterate(self, count, *sizes, between=0.02, compute=0.3):
        self.play(count, [(size, between) for size in sizes[:-1]] + [(sizes[-1], compute)])

    def play(self, count, steps, rng=None, spread=0.0, stalls=0.0):
        """Each step is a size and the silence after it. A stall splits a burst in two."""
        for size, silence_s in steps * count:
            if rng:
                size *= 1 + rng.uniform(-spread, spread)
                silence_s *= rng.uniform(0.97, 1.06)
                if rng.random() < stalls:
                    self.send(size := size / 2)
                    self.wait(rng.uniform(0.001, 0.02))
            self.send(size)
            self.wait(silence_s)

    def assert_learned(self, size, period_s=None, rel=0.01):
        assert self.reports[-1].volume == pytest.approx(size * MB, rel=rel)
        assert period_s is None or self.reports[-1].period_s == pytest.approx(period_s, rel=0.05)

    def _observe(self, size, busy):
        self.position += (size := round(size * MB))
        if progress := self.transfer.observe(self.now, size, self.position, busy):
            self.reports.append(progress)


@pytest.fixture
def job():
    return Job()


def test_a_plain_job_is_known_by_its_second_iteration(job):
    job.iterate(2, 20)
    job.assert_learned(20, 0.5)


def test_a_stutter_in_the_first_bytes_does_not_delay_learning(job):
    job.iterate(1, 0.2, 9.8, 10)
    job.send(10)
    job.assert_learned(20)


def test_the_steps_of_a_ring_are_one_burst(job):
    job.iterate(5, 5, 5, 5, 5, between=0.0005)
    job.assert_learned(20, 0.503)
    assert [progress.active for progress in job.reports] == [True, False] * 5


SHARDED = [(1.5, 0.012)] * 11 + [(1.5, 0.024)] + [(3, 0.024)] * 11 + [(3, 0.062)]
SHAPES = {
    "sharded": SHARDED,
    "no silence stands out": [(0.5, 0.008)] * 24 + [(1, 0.025)] * 24,
    "only the sizes differ": [(1, 0.01)] * 12 + [(2, 0.01)] * 12,
    "eight buckets": [(3, 0.01)] * 7 + [(3, 0.12)],
    "2,000 bursts": [(0.1, 0.001)] * 1000 + [(0.2, 0.002)] * 999 + [(0.2, 0.03)],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_iteration_is_a_sequence_of_phases(job, shape):
    steps = SHAPES[shape]
    job.play(4 if len(steps) > 100 else 14, steps, random.Random(1))
    job.play(1, steps[: len(steps) // 2 + 1])
    volume, silence_s = map(sum, zip(*steps, strict=True))
    job.assert_learned(volume, volume / 100 + silence_s)
    assert sorted(job.monitor.phases.sizes) == sorted(round(size * MB) for size, _ in steps)
    assert job.monitor.settled


@pytest.mark.parametrize("seed", range(5))
def test_stalls_are_not_phases(job, seed):
    job.play(12, SHARDED, random.Random(seed), stalls=0.15)
    job.assert_learned(54)
    assert len(job.monitor.phases.sizes) == 24


ODD_ITERATIONS = {
    "a burst short": SHARDED[1:],
    "half a burst short": [(0.75, 0.012), *SHARDED[1:]],
    "a message more": [*SHARDED[:6], (1, 0.012), *SHARDED[6:]],
}


@pytest.mark.parametrize("odd", ODD_ITERATIONS)
@pytest.mark.parametrize("before", [0, 5])
def test_an_iteration_that_is_nearly_as_usual_does_not_set_the_phases(job, odd, before):
    job.play(before, SHARDED)
    job.play(1, ODD_ITERATIONS[odd])
    job.play(2, SHARDED)
    rng = random.Random(1)
    for _ in range(8):
        job.play(1, SHARDED, rng, stalls=0.1)
        assert job.monitor.phases.sizes == tuple(round(size * MB) for size, _ in SHARDED)


@pytest.mark.parametrize("gap_s", [0.0142, 0.035, 0.05, 0.054])
@pytest.mark.parametrize("stalls", [0, 0.25])
def test_jitter_and_stalls_do_not_make_several_iterations_pass_for_one(job, gap_s, stalls):
    rng = random.Random(1)
    for _ in range(300):
        job.iterate(1, 2.7, 2.7, between=0.002 * (rng.random() < stalls), compute=0)
        job.wait(gap_s * rng.uniform(0.97, 1.06))
    assert {progress.volume for progress in job.reports[20:]} == {5.4 * MB}


@pytest.mark.parametrize("seed", range(5))
def test_sizes_may_vary(job, seed):
    job.play(24, [(3, 0.03)] * 7 + [(3, 0.1), (12, 0.03)], random.Random(seed), spread=0.3)
    job.assert_learned(36, 0.705, rel=0.1)
    assert (len(job.monitor.phases.sizes), job.monitor.phases.varies) == (9, True)


def test_a_part_of_an_iteration_is_not_given_out_as_settled(job):
    for size, silence_s in SHARDED * 3:
        job.play(1, [(size, silence_s)])
        assert not job.monitor.settled or job.monitor.volume == 54 * MB


def test_the_forecast_starts_at_the_current_burst(job):
    job.play(6, SHARDED)
    job.play(1, SHARDED[:11])
    job.start()
    start, bursts = job.monitor.forecast(2, whole_iteration=True)
    assert start == job.position
    assert [burst[1:] for burst in bursts] == [(1.5 * MB, 37.5 * MB), (3 * MB, 36 * MB)]


def test_a_hook_shows_iterations_that_the_traffic_hides(job):
    for _ in range(3):
        job.monitor.mark(24 * MB)
        job.iterate(1, 8, 8, 8, between=0.1, compute=0.1)
    job.assert_learned(24, 0.54)
    assert job.monitor.learned.volume == 8 * MB


def test_learning_takes_over_when_a_hook_falls_silent(job):
    for _ in range(3):
        job.monitor.mark(20 * MB)
        job.iterate(1, 20)
    job.iterate(5, 30)
    job.assert_learned(30, 0.6)


def test_a_new_volume_from_a_hook_is_believed_after_one_iteration(job):
    for size in [20] * 5 + [30] * 2:
        job.monitor.mark(size * MB)
        job.iterate(1, size)
    job.assert_learned(30, 0.6)


def test_warm_up_is_forgotten(job):
    job.iterate(1, 100, compute=3)  # the initial weights
    job.iterate(1, 20, compute=1.5)
    job.iterate(5, 20)
    job.assert_learned(20, 0.5)


@pytest.mark.parametrize("sizes", [(5, 5, 5, 5), (1, 12, 4, 3)])
def test_buckets_with_gaps_are_one_iteration(job, sizes):
    job.iterate(6, *sizes)
    job.assert_learned(20, 0.56)
    job.send(sizes[0])
    job.wait(0.02)
    assert job.reports[-1].sent == sizes[0] * MB


def test_a_server_that_answers_each_push_is_learned(job):
    job.iterate(6, 6, 6, 6, between=0.06, compute=0.25)
    job.assert_learned(18, 0.55)


@pytest.mark.parametrize("checkpoint", [0, 70])
def test_a_pause_changes_nothing(job, checkpoint):
    for _ in range(3):
        job.iterate(10, 20)
        if checkpoint:
            job.send(checkpoint)
        job.wait(5)
        job.iterate(1, 20)
        job.assert_learned(20, 0.5)


@pytest.mark.parametrize("cut_short_at", [6, 16])
def test_a_restarted_job_is_not_taken_for_one_long_iteration(job, cut_short_at):
    job.iterate(7, 20, compute=2.2)
    job.iterate(2, 10, 10, between=0.2, compute=2.2)
    job.iterate(1, cut_short_at, compute=20)
    job.iterate(6, 20, compute=2.2)
    job.assert_learned(20, 2.4)


def test_a_new_batch_size_changes_the_period(job):
    job.iterate(10, 20)
    job.iterate(5, 20, compute=0.6)
    job.assert_learned(20, 0.8)


@pytest.mark.parametrize("size", [8, 33])
def test_a_new_volume_is_learned(job, size):
    job.iterate(10, 20)
    job.iterate(6, size)
    job.assert_learned(size, 0.3 + size / 100)


def test_stragglers_do_not_split_an_iteration(job):
    rng = random.Random(1)
    job.iterate(6, 10, 10, between=0.001)
    for _ in range(60):
        late = rng.random() < 0.2
        job.iterate(1, 10, 10, between=0.1 if late else 0.001, compute=rng.uniform(0.28, 0.4))
        job.assert_learned(20)


def test_traffic_with_no_period_has_none(job):
    rng = random.Random(1)
    for _ in range(200):
        job.iterate(1, rng.uniform(1, 40), compute=rng.uniform(0.02, 1))
    assert sum(bool(progress.volume) for progress in job.reports[20:]) < len(job.reports) / 10


def test_a_transfer_that_turns_endless_loses_its_period(job):
    job.iterate(5, 20)
    job.start(30)
    assert job.transfer.update(job.now + 0.3).volume == 0


@pytest.mark.parametrize(("sent", "expected"), [(1, 2), (3, 10), (20, 40), (60, 0)])
def test_an_iteration_past_its_volume_is_expected_to_match_an_earlier_one(job, sent, expected):
    for size in (40, 10):
        job.iterate(6, 2)
        job.iterate(1, size)
    job.iterate(6, 2)
    job.start(sent)
    assert job.reports[-1].volume == expected * MB


@pytest.mark.parametrize("seed", range(8))
def test_long_stalls_do_not_make_two_iterations_pass_for_one(job, seed):
    rng = random.Random(seed)
    for _ in range(8):
        job.iterate(
            1, *rng.choice([(20,), (20,), (10, 10)]), between=0.3, compute=rng.uniform(0.3, 0.5)
        )
    assert job.monitor.volume in (10 * MB, 20 * MB)  # equal halves can pass for iterations


BURSTS = st.tuples(
    st.sampled_from([0.001, 0.02, 1, 2, 30]), st.sampled_from([0.001, 0.02, 0.4]), st.booleans()
)


@settings(derandomize=True, database=None, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.lists(BURSTS, min_size=1, max_size=6), st.integers(1, 9)), max_size=5))
def test_any_traffic_gives_phases_that_the_switch_accepts(runs):
    job = Job()
    for size, silence_s, marked in (burst for bursts, count in runs for burst in bursts * count):
        if marked and size == 2:
            job.monitor.mark(MB)
        job.play(1, [(size, silence_s)])
        if phases := job.monitor.phases:
            assert len(phases.sizes) == len(phases.silences_s)
            assert min(phases.sizes) > 0
            assert all(0 < silence_s < 1e9 for silence_s in phases.silences_s)
            assert len(job.monitor.forecast(32, whole_iteration=True)[1]) == 32


def shares_of(job, period_s, iterations):
    """Each iteration's, of transfers that report every 0.1 s at most, each at its own times."""
    unreported, reported_at = Counter(), {0: -1, 1: -1}
    for sizes in iterations:
        job.monitor.start_burst(job.now, period_s * 0.6, job.position)
        yield [job.monitor.shares.of(n) for n in range(len(sizes))]
        for step in range(20):
            now, job.position = job.now + period_s * step / 50, job.position + sum(sizes) // 20
            for n, size in enumerate(sizes):
                unreported[n] += size // 20
                if size and now - reported_at[n] >= 0.1 + 0.013 * n:
                    job.monitor.shares.count(n, now, unreported.pop(n), job.position, True)
                    reported_at[n] = now
        job.now += period_s


@pytest.mark.parametrize("period_s", [0.02, 0.034, 0.116, 0.3, 1])
def test_transfers_that_report_seldom_have_their_true_shares(job, period_s):
    ended = [(3 * MB, 0)] * (10 + round(4 / period_s))
    shares = list(shares_of(job, period_s, [(2 * MB, MB)] * 60 + ended))
    for own in shares[round(0.25 / period_s) + 2 : 60]:
        assert own == pytest.approx([2 / 3, 1 / 3], abs=0.01)
    assert shares[-1] == pytest.approx([1, 0], abs=0.01)


@pytest.mark.parametrize("steps", [2, 3, 6])
@pytest.mark.parametrize("chance", [0.1, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("gap_s", [0.05, 0.55])
def test_a_ring_that_sometimes_pauses_between_its_steps_keeps_its_volume(steps, chance, gap_s):
    rng, monitor, now, size = random.Random(0), JobMonitor(), 0.0, 12_000_000 // steps
    volumes = Counter()
    for step in range(200 * steps):
        pause_s = rng.uniform(0.001, 0.015) * (rng.random() < chance)
        if silence_s := pause_s if step % steps else gap_s * rng.uniform(0.98, 1.02):
            now += silence_s
            monitor.start_burst(now, silence_s, step * size)
            volumes[monitor.volume] += step >= 10 * steps
        now += 0.1 / steps
    assert list(+volumes) == [12_000_000]


@pytest.mark.parametrize("mean_s", [0.005, 0.1, 0.4])
def test_equal_replies_to_random_requests_soon_show_no_period(mean_s):
    monitor, rng, now, found = JobMonitor(), random.Random(1), 0.0, []
    for reply in range(600):
        silence_s = 0.001 + rng.expovariate(1 / mean_s)
        monitor.start_burst(now := now + silence_s + 0.001, silence_s, reply * 100_000)
        found.append(bool(monitor.phases))
    assert not any(found[200:])


def test_only_a_burst_of_two_periods_has_missed_its_silences():
    monitor = JobMonitor()
    for i in range(8):
        monitor.start_burst(1.4 * i, 0.2, i * MB)
    assert [monitor.has_missed_silences(9.8 + s) for s in (1.3, 2.7, 2.9)] == [False, False, True]
