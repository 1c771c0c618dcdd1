"""The datapath's own Cubic, its window and its sampler, which carry every flow without an agent."""

import pytest
from toy_host import ECHO, LOSE, MSS, SET_RTT, TIME_OUT, UNDO, Host, Measure

from ccp_agent.native import Program

RTT = 0.1


def sending(rounds=0, rtt=RTT, leased=False):
    socket = Host(leased=leased, rtt=rtt).sockets[0]
    socket.write()
    for _ in range(rounds):  # on a path with room to spare, a round's ACKs come all at once
        socket.host.advance(rtt)
        for _ in range(socket.in_flight):
            socket.ack()
    return socket


def after_a_loss(rounds=4):
    socket = sending(rounds)
    socket.do(LOSE)
    socket.rounds(1, RTT)
    return socket


def run(socket, source, *fields):
    program = Program(source)
    socket.host.deliver(program.install_message)
    socket.host.deliver(program.start_message(socket.sid, fields))


def test_slow_start_doubles_each_round():
    assert [sending(rounds).cwnd for rounds in range(4)] == [10, 20, 40, 80]


def test_a_window_that_is_not_used_does_not_grow():
    socket = Host(leased=False).sockets[0]
    for _ in range(50):
        socket.write(3 * MSS)
        socket.ack(3)
    assert socket.cwnd == 10


def test_a_queue_ends_slow_start_without_a_loss():
    socket = sending(2, rtt=0.001)
    socket.do(SET_RTT, 5001)
    for _ in range(8):  # one late ACK may be another flow's doing
        socket.ack()
    assert socket.ssthresh == socket.cwnd == 47


def test_acks_that_come_back_to_back_for_half_a_round_end_slow_start():
    socket = sending(4)
    socket.rounds(1, RTT)
    assert socket.ssthresh == pytest.approx(160 * 1.5, abs=3)


def test_a_flow_that_has_lost_nothing_grows_by_a_twentieth_each_round():
    socket = sending(5, rtt=0.001)
    socket.do(SET_RTT, 5001)
    socket.rounds(10, 0.005)
    assert socket.cwnd == pytest.approx(socket.ssthresh * 1.05**10, rel=0.02)


def test_a_loss_cuts_the_window_to_seven_tenths_gradually():
    socket = sending(4)
    socket.do(LOSE)
    assert (socket.cwnd, socket.ssthresh) == (160, 112)
    for _ in range(80):
        socket.ack()
    assert socket.in_flight == 136  # half of the way down, after half of the ACKs
    for _ in range(80):
        socket.ack()
    assert socket.cwnd == 112


@pytest.mark.parametrize("seconds", [1, 3, 5, 8, 10])
def test_the_window_follows_the_cubic_curve(seconds):
    socket = after_a_loss()
    socket.rounds(round(seconds / RTT), RTT)
    k = (48 / 0.4) ** (1 / 3)
    reno = 112 + 9 / 17 * seconds / RTT
    assert socket.cwnd == pytest.approx(max(160 + 0.4 * (seconds - k) ** 3, reno), abs=2)


def test_a_flow_that_loses_ground_aims_lower():
    socket = after_a_loss()
    socket.do(LOSE)
    socket.rounds(36, RTT)  # one of recovery, and then K
    assert socket.ssthresh == 78
    assert socket.cwnd == pytest.approx(112 * 0.85, abs=2)


def test_idle_time_is_not_time_on_the_curve():
    socket = after_a_loss()
    socket.rounds(1, RTT)
    before = socket.cwnd
    socket.host.advance(600)
    socket.rounds(1, RTT)
    assert before <= socket.cwnd <= before + 8


def test_a_timeout_starts_again_and_a_spurious_one_is_undone():
    socket = sending(4)
    socket.do(TIME_OUT)
    socket.ack()
    assert (socket.cwnd, socket.ssthresh) == (2, 112)
    socket.do(UNDO)
    socket.ack(0)
    assert socket.cwnd == 160


def test_a_rate_bounds_the_window_until_the_lease_ends():
    socket = sending(4, rtt=0.001, leased=True)
    run(socket, "(def (Report (n 0))) (when true (:= Report.n 0))", ("Rate", 5_000_000))
    socket.host.lease(0.5)
    socket.ack()
    assert (socket.paced, socket.pacing_rate, socket.cwnd) == (1, 5_000_000, 20)  # 4 ms of it
    socket.host.advance(0.5)
    socket.ack(0)
    assert (socket.paced, socket.cwnd) == (0, 161)


def test_a_small_packet_in_flight_counts_for_its_own_bytes():
    socket = Host().sockets[0]
    run(socket, "(def (Report (n 0))) (when true (:= Report.n Flow.bytes_in_flight) (report))")
    socket.write(MSS + 100)
    socket.ack()
    assert socket.host.read(Measure)[-1].values == (100,)


def test_the_sampler_counts_bytes_marks_losses_and_rates():
    socket = sending(leased=True)
    names = "Ack.bytes_acked Ack.ecn_packets Ack.ecn_bytes Ack.lost_pkts_sample Flow.rtt_sample_us"
    names = [*names.split(), "Flow.packets_in_flight", "Flow.rate_incoming"]
    defs = " ".join(f"(v{i} 0)" for i in range(len(names)))
    binds = " ".join(f"(:= Report.v{i} {name})" for i, name in enumerate(names))
    run(socket, f"(def (Report {defs})) (when true {binds} (report))", ("Cwnd", 20 * MSS))
    socket.rounds(4, RTT)
    socket.host.read()
    socket.do(ECHO, 2)
    socket.do(LOSE)
    socket.ack(3)
    socket.ack(1)
    first, second = (report.values for report in socket.host.read(Measure))
    assert first == (3 * MSS, 2, 2 * MSS, 1, 100_000, 17, 20 * MSS / RTT)
    assert second[:4] == (MSS, 0, 0, 0)
