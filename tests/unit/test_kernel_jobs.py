"""How the datapath follows and steers jobs. The link carries 100 MB/s."""

import pytest
import wire
from toy_host import CLOSE, LOSE, SET_TOS, TIME_OUT, Burst, Host, Outlasted, Progress

from ccp_agent.shaping.datapaths import KernelJobs
from mlcc.model import Grant, Plan, Rule, Steering

RATE, MB = 100e6, 1_000_000
SHORTEST = Rule(remaining_weight=1)
CLASSES = Rule(remaining_weight=1, classes=(24, 16, 0), bounds_s=(0.002, 0.006))


@pytest.fixture
def host():
    host = Host()
    host.jobs = KernelJobs(host)
    for socket in host.sockets:  # so that their windows are not what limits them
        socket.write(2 * MB)
        socket.drain()
    return host


def job(host, number, size, steering=Steering.TURNS, rule=SHORTEST, *, sockets=1, yields=False):
    """Its sockets. Joining credits it with the 2 MB that each has sent."""
    host.jobs.set_plan(number, Plan(steering, RATE, rule), yields=yields)
    host.jobs.set_grant(number, Grant(), 0.1, False)
    own = host.sockets[number * 4 :][:sockets]
    for socket in own:
        host.jobs.join(socket.sid, number, number)
        socket.ack(0)
    host.jobs.set_forecast(number, 2 * MB * sockets, [(size, size, size)] * 32)
    host.advance(0.01)
    host.read()
    return own[0] if sockets == 1 else own


def fill_nic(socket):
    socket.write(1)  # the datapath sees what was sent at its next call


def test_a_burst_is_reported_once_however_many_sockets_carry_it(host):
    sockets = job(host, 0, MB, sockets=4)
    for silence in (0.005, 0.0005, 0.001):
        host.advance(silence)
        for socket in sockets:
            socket.write(MB // 4)
        for socket in sockets:
            socket.drain()
    first, third = host.read(Burst)
    assert (third.acked - first.acked, third.silence_us) == (2 * MB, 1000)


def test_a_grant_is_split_among_the_busy_sockets(host):
    sockets = job(host, 0, MB, Steering.GRANTS, sockets=4)
    host.jobs.set_grant(0, Grant(60e6), 0.02, True)
    for socket in sockets[:3]:
        socket.write(MB)
    sockets[0].ack()
    assert (sockets[0].paced, sockets[0].pacing_rate) == (1, 20e6)
    for socket in sockets[:3]:
        socket.drain()
    assert [progress.busy_sockets for progress in host.read(Progress)] == [1, 0]


def test_the_shorter_burst_goes_first_and_then_hands_over(host):
    long, short = job(host, 0, 3 * MB), job(host, 1, MB)
    long.write(3 * MB)
    fill_nic(long)
    assert not long.paced
    short.write(MB)
    long.ack(4)
    assert (long.paced, long.cwnd, short.paced) == (1, 4, 0)
    short.drain()
    long.ack(4)
    assert not long.paced


def test_nobody_waits_for_a_job_that_leaves_the_nic_idle(host):
    long, stalled = job(host, 0, 3 * MB), job(host, 1, MB)
    stalled.write(MB)
    fill_nic(stalled)
    host.advance(0.005)
    long.write(3 * MB)
    fill_nic(long)
    assert not long.paced


def test_a_loss_while_it_waits_leaves_its_window_alone(host):
    long, short = job(host, 0, 3 * MB), job(host, 1, MB)
    short.write(MB)
    fill_nic(short)
    long.write(3 * MB)
    long.do(LOSE)
    short.drain()
    long.ack(4)
    long.ack(0)
    assert long.cwnd == 145  # 1.25 ms and two round trips


def test_a_control_connection_is_never_held(host):
    control, bulk = job(host, 0, 3 * MB), job(host, 1, MB)
    host.jobs.set_grant(0, Grant(1e4), 0.02, True)
    bulk.write(MB)
    fill_nic(bulk)
    control.write(30_000)
    assert (control.paced, control.in_flight) == (0, 30)


def test_side_traffic_yields_to_an_exchange_but_keeps_a_trickle(host):
    upload, exchange = job(host, 0, 0, yields=True), job(host, 1, 100 * MB, Steering.SHARE)
    upload.write()
    fill_nic(upload)
    assert not upload.paced
    exchange.write(100 * MB)
    upload.ack()
    assert (upload.paced, upload.pacing_rate, exchange.paced) == (1, RATE / 32, 0)


def test_a_socket_that_stays_busy_through_the_silences_is_reported(host):
    upload, exchange = job(host, 0, MB, sockets=2)
    upload.write()
    for _ in range(5):
        exchange.write(MB)
        exchange.drain()
        host.advance(0.3)
        upload.ack()
    assert host.read(Outlasted) == [Outlasted(upload.sid)]


def test_a_burst_moves_up_the_classes_only_once_it_has_drained(host):
    socket = job(host, 0, MB, Steering.CLASSES, CLASSES)
    assert socket.dscp == 24  # idle, for its ACKs
    socket.write(MB)
    seen = [socket.dscp]
    while socket.in_flight:
        left = socket.in_flight - 1
        socket.ack()
        if socket.dscp != seen[-1]:
            assert left <= 2
            seen.append(socket.dscp)
    assert seen == [0, 16, 24]


@pytest.mark.parametrize(("own", "at_start", "at_end"), [(46, 46, 46), (16, 0, 16), (24, 0, 24)])
def test_a_jobs_own_mark_is_kept_but_wins_nothing(host, own, at_start, at_end):
    host.sockets[0].do(SET_TOS, own << 2 | 2)
    socket = job(host, 0, MB, Steering.CLASSES, CLASSES)
    socket.write(MB)
    assert socket.tos == at_start << 2 | 2
    socket.drain()
    assert socket.dscp == at_end


def test_a_starved_class_gets_its_probe_through(host):
    socket = job(host, 0, MB, Steering.CLASSES, CLASSES)
    socket.write(MB)
    socket.do(TIME_OUT)
    assert socket.dscp == 24


def test_marks_and_limits_end_with_the_lease(host):
    host.sockets[0].do(SET_TOS, 16 << 2)
    socket = job(host, 0, MB, Steering.CLASSES, CLASSES)
    socket.write(MB)
    assert (socket.dscp, socket.cwnd) == (0, 145)
    host.lease(0)
    socket.ack()
    assert (socket.dscp, socket.paced) == (16, 0)
    assert socket.cwnd > 500


def burst_across_a_lapse(host, lapse_s):
    """Its reported bytes and microseconds. The agent is back when half of its 2 MB are sent."""
    socket = job(host, 0, 2 * MB)
    host.lease(0)
    host.advance(lapse_s)
    socket.write(2 * MB)
    for step in range(200):
        host.advance(0.001)
        if step == 100:
            host.lease(10)
        socket.ack(10)
    host.advance(0.01)
    socket.write(MB)
    assert host.adds_up()
    first, second = host.read(Burst)
    return second.acked - first.acked, second.at_us - second.silence_us - first.at_us


def test_a_late_agent_hears_of_bursts_as_they_were(host):
    assert burst_across_a_lapse(host, 1) == (2 * MB, 200_000)


def test_what_is_sent_while_the_agent_is_gone_counts_for_no_burst(host):
    assert burst_across_a_lapse(host, 10) == (MB, 99_000)


def test_a_new_agent_hears_nothing_under_the_old_ones_numbers(host):
    socket = job(host, 0, MB)
    host.deliver(wire.ATTACH)
    socket.write(MB)
    assert (host.read(Burst, Progress), host.adds_up()) == ([], True)


def test_a_socket_that_closes_in_mid_burst_frees_the_turn(host):
    long, short = job(host, 0, 3 * MB), job(host, 1, MB)
    short.write(MB)
    fill_nic(short)
    long.write(3 * MB)
    assert long.paced
    short.do(CLOSE)
    host.advance(0.003)
    long.ack(4)
    assert (long.paced, host.adds_up()) == (0, True)
