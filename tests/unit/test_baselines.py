from itertools import groupby

import pytest
from sender import MSS, Sender

from mlcc_baselines.bbr import Bbr, State
from mlcc_baselines.cubic import Cubic
from mlcc_baselines.mltcp import Mltcp
from mlcc_baselines.reno import Reno

WINDOWED = pytest.mark.parametrize("algorithm", [Reno, Cubic, Mltcp])


def after_a_loss(algorithm, cwnd, rtt=0.1):
    sender = Sender(algorithm, cwnd, rtt)
    sender.lose()
    sender.recover(cwnd)
    return sender


@WINDOWED
def test_slow_start_doubles_each_round_but_not_an_unused_window(algorithm):
    sender = Sender(algorithm())
    sender.rounds(2)
    assert sender.cwnd == 40
    sender.rounds(2, in_flight=MSS)
    assert sender.cwnd == 40


@pytest.mark.parametrize(("algorithm", "cut"), [(Reno, 50), (Cubic, 70), (Mltcp, 50)])
def test_losses_in_one_window_cut_it_once(algorithm, cut):
    sender = Sender(algorithm(), cwnd=100)
    sender.lose()
    sender.ack(30)
    sender.lose()
    assert sender.cwnd == cut


@pytest.mark.parametrize(("algorithm", "threshold"), [(Reno, 32), (Cubic, 44.8)])
def test_a_timeout_starts_again_from_one_segment(algorithm, threshold):
    sender = Sender(algorithm(), cwnd=64)
    sender.ack(0, timeout=1)
    assert sender.cwnd == 1
    sender.rounds(5)
    assert sender.cwnd == 32
    sender.rounds(1)
    assert threshold < sender.cwnd <= threshold + 1


def test_reno_adds_a_segment_each_round():
    sender = after_a_loss(Reno(), 100)
    sender.ack()
    assert sender.cwnd == pytest.approx(50 + 1 / 50, abs=0.001)
    sender.rounds(10)
    assert sender.cwnd == pytest.approx(60, abs=0.1)


def test_cubic_follows_its_curve():
    sender = after_a_loss(Cubic(), 1000)
    k = (300 / 0.4) ** (1 / 3)
    for t in (3, 6, 9, 12, 15):
        sender.rounds(30)
        # Aiming a round trip ahead, it closes 63% of the distance in each.
        assert sender.cwnd == pytest.approx(0.4 * (t - k) ** 3 + 1000, abs=1)


def test_cubic_is_never_slower_than_reno():
    sender = after_a_loss(Cubic(), 100, rtt=0.001)
    sender.rounds(34)
    assert sender.cwnd == pytest.approx(70 + 34 * 9 / 17, abs=0.2)
    sender.rounds(23 + 10)  # from the window before the loss, it adds a whole segment a round
    assert sender.cwnd == pytest.approx(110, abs=0.4)


def test_cubic_converges_fast_after_a_second_loss():
    sender = after_a_loss(Cubic(), 1000)
    sender.ack(acked=1, lost=1)
    sender.recover(700)
    assert sender.cwnd == 490
    sender.rounds(64)  # K is 6.4 s
    assert sender.cwnd == pytest.approx(700 * 0.85, abs=0.5)


def test_cubic_does_not_count_idle_time():
    busy, idle = (after_a_loss(Cubic(), 1000) for _ in range(2))
    for sender, pause in [(busy, 0.2), (idle, 60)]:
        sender.rounds(5)
        sender.now += pause
        sender.rounds(5)
    assert idle.cwnd == busy.cwnd


def test_mltcp_grows_faster_as_its_iteration_goes_on():
    sender = after_a_loss(Mltcp(slope=1.75, intercept=0.25), 200, rtt=0.001)

    def gain():
        before = sender.cwnd
        sender.ack(10)
        return (sender.cwnd - before) * before / 10

    for _ in range(3):
        sender.now += 0.3
        gains = [gain() for _ in range(100)]
    assert gains[::33] == pytest.approx([0.25 + 1.75 * f for f in (0.01, 0.34, 0.67, 1)], abs=0.02)


RATE, RTT = 10_000_000, 0.1
BDP, SLACK = RATE * RTT / MSS, 3 * RATE / 1024 / MSS


def bbr_round(sender, rate=RATE, in_flight=BDP):
    """Returns the state and the pacing gain that follow."""
    sender.now += sender.rtt * 1.01
    sender.ack(sender.cwnd, rate=rate, in_flight=in_flight * MSS)
    sender.ack(0, rate=rate)
    return sender.flow.state, round(sender.rate / 0.99 / RATE, 3)


@pytest.fixture
def probing():
    sender = Sender(Bbr(), cwnd=1000)
    sender.ack(0)
    assert bbr_round(sender, RATE / 2) == (State.STARTUP, 1.443)
    assert [bbr_round(sender) for _ in range(3)] == [(State.STARTUP, 2.885)] * 3
    assert bbr_round(sender, in_flight=2 * BDP) == (State.DRAIN, 0.347)
    assert bbr_round(sender)[0] == State.PROBE_BW
    return sender


def test_bbr_cycles_its_gain_with_a_window_of_two_bdps(probing):
    gains = [bbr_round(probing)[1] for _ in range(16)]
    assert gains[gains.index(1.25) :][:9] == [1.25, 0.75, 1, 1, 1, 1, 1, 1, 1.25]
    assert probing.cwnd == pytest.approx(2 * BDP + SLACK, abs=0.01)


def test_a_slow_bbr_flow_holds_its_gain_until_a_rate_can_show_it(probing):
    for _ in range(20):
        bbr_round(probing, 36 * MSS / 0.15)
    probing.rtt, rates = 0.001, []
    for _ in range(1600):
        probing.now += probing.rtt
        probing.ack(0, rate=36 * MSS / 0.15)
        rates.append(probing.rate)
    longest = max(len(list(run)) for rate, run in groupby(rates) if rate == max(rates))
    assert longest * probing.rtt == pytest.approx(0.15 / 1.25, rel=0.05)


def test_bbr_forgets_a_rate_after_ten_rounds(probing):
    gains = [bbr_round(probing, RATE / 2)[1] for _ in range(19)]
    assert min(gains[:9]) >= 0.75
    assert set(gains[10:]) == {0.625, 0.375, 0.5}


def test_bbr_probes_the_rtt_after_ten_seconds(probing):
    while bbr_round(probing)[0] == State.PROBE_BW:
        pass
    assert (probing.flow.state, probing.cwnd) == (State.PROBE_RTT, 4)
    assert probing.now == pytest.approx(11.1, abs=0.2)
    states = [bbr_round(probing, in_flight=4)[0] for _ in range(3)]
    assert states == [State.PROBE_RTT, State.PROBE_RTT, State.PROBE_BW]
    assert probing.cwnd == pytest.approx(2 * BDP + SLACK, abs=0.01)
