"""How the datapath follows and steers jobs."""

import pytest
import wire
from toy_host import (
    CLOSE,
    LOSE,
    SET_RTT,
    SET_TOS,
    TIME_OUT,
    Burst,
    Claim,
    Host,
    Numbers,
    Outlasted,
    Progress,
)

from ccp_agent.shaping.datapaths import KernelJobs
from mlcc.model import Contest, Grant, Part, Plan, Rival, Rule, Steering

RATE, MB = 120e6, 1_200_000
"""A job's rate, and what it sends in 10 ms."""
WINDOW = 144
"""Packets: 1 ms and two round trips."""
SHORTEST = Rule(remaining_weight=1, free_lag_s=4)
CLASSES = Rule(remaining_weight=1, free_lag_s=4, classes=(24, 16, 0), level=1)
OWN, LEADER, RIVAL, OTHER = 1, 2, 3, 4
"""Claims on the board."""
FULL = (Contest(1, (Rival(RIVAL, 1, False),)),)
"""Either job could fill the link."""


@pytest.fixture
def host():
    host = Host()
    host.jobs = KernelJobs(host, Numbers())
    for socket in host.sockets:  # so that their windows are not what limits them
        socket.write(2 * MB)
        socket.drain()
    return host


def turns(contests=FULL, rule=SHORTEST, rate=RATE, own=OWN, leader=0):
    return Plan(Steering.TURNS, rule, Part(rate, contests), own_voice=own, leader_voice=leader)


def job(host, number, size, plan=Plan(), *, sockets=1, is_background=False):  # noqa: B008
    """Its sockets. Joining credits it with what each has sent."""
    place = 4 * number + is_background
    host.jobs.set_plan(4 * number, plan)
    host.jobs.set_grant(number, Grant(), 0.1, False)
    own = host.sockets[number * 4 :][:sockets]
    for socket in own:
        host.jobs.join(socket.sid, place, number)
        socket.ack(0)
    host.jobs.set_forecast(place, 2 * MB * sockets, [(size, size, size)] * 32)
    host.advance(0.01)
    host.read()
    return own[0] if sockets == 1 else own


def window(socket):
    socket.ack(0)
    return socket.cwnd


def test_a_socket_that_was_taken_in_a_full_queue_does_not_keep_it_full():
    host = Host(rtt=0.002)
    host.jobs = KernelJobs(host, Numbers())
    host.sockets[0].write(2 * MB)
    host.sockets[0].drain()
    socket = job(host, 0, MB, turns())
    for rtt_us in (100, 2000):  # TCP has seen the first, and the datapath has not
        socket.do(SET_RTT, rtt_us)
    socket.write(MB)
    assert window(socket) == 180  # three quarters of a round trip


def test_the_last_transfer_of_a_burst_does_not_keep_a_long_queue_full(host):
    """Its link may carry only a part of the job's rate."""
    sockets = job(host, 0, 4 * MB, turns(), sockets=4)
    for socket in sockets[2:]:
        host.jobs.join(socket.sid, 0, 1)
    for socket in sockets:
        socket.do(SET_RTT, 16_000)
        socket.write(MB)
    assert window(sockets[0]) == 360  # a quarter of three quarters of a round trip
    for socket in sockets[1:]:
        socket.drain()
    assert window(sockets[0]) == 720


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
    sockets = job(host, 0, MB, sockets=4)
    host.jobs.set_grant(0, Grant(60e6), 0.02, True)
    for socket in sockets[:3]:
        socket.write(MB)
    sockets[0].ack()
    assert (sockets[0].paced, sockets[0].pacing_rate) == (1, 20e6)
    for socket in sockets[:3]:
        socket.drain()
    assert [progress.busy_sockets for progress in host.read(Progress)] == [1, 0]


@pytest.mark.parametrize(
    ("rate", "priority_ns", "lasts_ns"), [(120e6, 10_000_000, 6_250_000), (96e9, 12_500, 0)]
)
def test_a_claim_says_what_is_left_and_for_how_long(host, rate, priority_ns, lasts_ns):
    """At 800 Gbit/s these bytes are less than half a queue, and are not worth a claim."""
    job(host, 0, MB, turns(rate=rate)).write(MB)
    assert host.read(Claim) == [Claim(OWN, priority_ns, lasts_ns, 1024, 4096)] * bool(lasts_ns)


def test_at_800_gbits_the_times_scale_and_count_nanoseconds(host):
    socket = job(host, 0, 100_000_001, turns(rate=96e9))
    socket.write(100_000_001)
    assert host.read(Claim) == [Claim(OWN, 1_041_666, 651_040, 1024, 4096)]
    host.hear(RIVAL, 0.001_041_667)
    assert window(socket) > 2
    host.hear(RIVAL, 0.001_041_665)
    assert window(socket) == 2


def test_a_claim_is_renewed_and_is_withdrawn_with_half_a_queue_left(host):
    socket = job(host, 0, MB, turns())
    socket.write(MB)
    seen = []
    for step in range(100):  # of 0.1 ms
        seen += [(step, claim.priority_ns, claim.lasts_ns > 0) for claim in host.read(Claim)]
        host.advance(0.0001)
        socket.ack(12)
    steps = [0, 25, 44, 58, 69, 79, 89, 95]
    assert seen == [(step, (100 - step) * 100_000, step < 95) for step in steps]


@pytest.mark.parametrize(
    ("contests", "packets"),
    [
        pytest.param(FULL, 2, id="a better claim fills the link"),
        pytest.param((Contest(0.75, (Rival(RIVAL, 0.625, False),)),), WINDOW // 2, id="half fits"),
        pytest.param((Contest(0.5, (Rival(RIVAL, 0.5, False),)),), WINDOW, id="both fit"),
        pytest.param(
            (Contest(0.5, (Rival(RIVAL, 0.5, False), Rival(OTHER, 0.25, False))),),
            WINDOW // 2,
            id="claims on one link add up",
        ),
        pytest.param(
            (Contest(1, (Rival(RIVAL, 0.5, False),)), Contest(1, (Rival(OTHER, 0.25, False),))),
            WINDOW // 2,
            id="the fullest link decides",
        ),
    ],
)
def test_a_job_takes_what_better_claims_leave(host, contests, packets):
    socket = job(host, 0, MB, turns(contests))
    socket.write(MB)
    assert window(socket) == WINDOW
    host.hear(RIVAL, 0.001)
    host.hear(OTHER, 0.002)
    assert window(socket) == packets


@pytest.mark.parametrize(("wins_ties", "packets"), [(True, 2), (False, WINDOW)])
def test_ties_go_by_the_plan(host, wins_ties, packets):
    socket = job(host, 0, MB, turns((Contest(1, (Rival(RIVAL, 1, wins_ties),)),)))
    host.hear(RIVAL, 0.01)
    socket.write(MB)
    assert socket.cwnd == packets


def test_a_claim_gets_better_as_its_job_sends_and_then_runs_out(host):
    socket = job(host, 0, MB, turns())
    host.hear(RIVAL, 0.012, lasts_s=0.005, fall=1024)
    socket.write(MB)
    seen = []
    for _ in range(5):
        host.advance(0.001)
        seen.append(window(socket))
    assert seen == [WINDOW, WINDOW, 2, 2, WINDOW]


def test_a_job_has_its_leaders_priority_while_that_claims(host):
    socket = job(host, 0, MB, turns(leader=LEADER))
    host.hear(RIVAL, 0.02)
    host.hear(LEADER, 0.03, lasts_s=0.002)
    socket.write(MB)
    assert (socket.cwnd, host.read(Claim)[0].priority_ns) == (2, 30_000_000)
    host.advance(0.002)
    assert window(socket) == WINDOW


def test_a_claim_takes_only_what_its_own_job_may_send(host):
    socket = job(host, 0, MB, turns())
    host.hear(RIVAL, 0, speed=1024)
    socket.write(MB)
    assert (socket.cwnd, host.read(Claim)[0].speed) == (WINDOW * 3 // 4, 3072)


@pytest.mark.parametrize(("free_lag_s", "wait_ms"), [(0, 14), (0.02, 55)])
def test_a_job_that_falls_behind_its_fair_share_moves_up(host, free_lag_s, wait_ms):
    """Due half of the link, it must gain 4.9 ms, two queues and the free lag."""
    socket = job(host, 0, MB, turns(rule=Rule(remaining_weight=1, free_lag_s=free_lag_s)))
    host.hear(RIVAL, 0.0051, lasts_s=1)
    socket.write(MB)
    waited_ms = 0
    while window(socket) == 2:
        host.advance(0.001)
        waited_ms += 1
    assert waited_ms == wait_ms


@pytest.mark.parametrize(("keeps_lag", "left"), [(False, 1 - 4 / 8), (True, 1 - 4 / 128)])
def test_a_lag_that_is_kept_outlasts_a_pause(host, keeps_lag, left):
    def lag_s():
        window(socket)
        return 1 - host.read(Claim)[-1].priority_ns / 1e9

    socket = job(host, 0, 100 * MB, turns(rule=Rule(remaining_weight=1, keeps_lag=keeps_lag)))
    host.hear(RIVAL, -1, lasts_s=0.4)
    socket.write(100 * MB)
    for _ in range(41):
        host.advance(0.01)
        before_s = lag_s()
    host.advance(4)
    assert before_s == pytest.approx(0.2, rel=0.15)
    assert lag_s() / before_s == pytest.approx(left, abs=0.001)


def test_no_plan_holds_a_job_back_for_over_a_second(host):
    socket = job(host, 0, 100 * MB, turns())
    host.hear(RIVAL, 0, lasts_s=4)
    socket.write(100 * MB)
    goes = []
    for step in range(1, 1100):
        host.advance(0.001)
        goes += [step] * (window(socket) > 2)
    assert goes == list(range(1000, 1067))
    assert min(claim.priority_ns for claim in host.read(Claim)) == -(2**60)


def test_on_one_host_the_shorter_burst_goes_first_and_then_hands_over(host):
    long = job(host, 0, 3 * MB, turns())
    short = job(host, 1, MB, turns((Contest(1, (Rival(OWN, 1, True),)),), own=RIVAL))
    long.write(3 * MB)
    short.write(MB)
    assert (window(long), long.paced, window(short), short.paced) == (2, 0, WINDOW, 0)
    short.drain()
    assert (window(long), long.paced) == (WINDOW, 0)


def test_a_waiting_job_is_paced_if_two_packets_a_socket_are_too_many(host):
    sockets = job(host, 0, MB, turns(rate=RATE / 8), sockets=5)
    host.hear(RIVAL, 0)
    for socket in sockets:
        socket.write(MB // 4)
    for socket in sockets:
        socket.ack(0)
    assert [(s.cwnd, s.paced, s.pacing_rate) for s in sockets] == [(2, 1, RATE / 64 / 5)] * 5


def test_jobs_with_no_end_share_by_their_weights(host):
    heavy = job(host, 0, 0, turns((Contest(1, (Rival(RIVAL, 1, False, 1 / 3),)),), Rule(2 / 3)))
    light = job(host, 1, 0, turns((Contest(1, (Rival(OWN, 1, True, 3),)),), Rule(2), own=RIVAL))
    steps = [0, 0]
    for _ in range(10_000):
        host.advance(0.0001)
        for i, socket in enumerate((heavy, light)):
            socket.write()
            socket.ack(200 * (socket.cwnd > 2))
            steps[i] += socket.cwnd > 2
        host.read()
    assert steps[0] / sum(steps) == pytest.approx(0.75, abs=0.02)


def test_a_loss_while_it_waits_leaves_its_window_alone(host):
    socket = job(host, 0, 3 * MB, turns())
    host.hear(RIVAL, 0)
    socket.write(3 * MB)
    socket.do(LOSE)
    host.hear(RIVAL, 0, lasts_s=0)
    socket.ack(4)
    assert window(socket) == WINDOW


def test_a_control_connection_is_never_held(host):
    control = job(host, 0, 3 * MB, turns())
    host.jobs.set_grant(0, Grant(1e4), 0.02, True)
    host.hear(RIVAL, 0)
    control.write(30_000)
    assert (control.paced, control.in_flight, host.read(Claim)) == (0, 30, [])


def test_background_traffic_yields_to_every_claim_and_makes_none(host):
    plan = Plan(Steering.SHARE, uploads=Part(RATE, FULL))
    upload = job(host, 0, 0, plan, is_background=True)
    upload.write()
    assert window(upload) == 54  # a quarter of the queue, and two round trips
    host.hear(RIVAL, 10**6)
    assert (window(upload), host.read(Claim)) == (2, [])


@pytest.mark.parametrize(
    ("usual", "size", "waits"), [(0, 100_000, False), (0, 200_000, True), (MB, 100_000, True)]
)
def test_a_short_message_waits_only_as_a_part_of_a_long_burst(host, usual, size, waits):
    socket = job(host, 0, usual, turns())
    host.hear(RIVAL, -1)
    socket.write(size)
    assert (window(socket) == 2) == waits


@pytest.mark.parametrize(("rtt_us", "queued_us"), [(100, 0), (250, 0), (2000, 8100)])
def test_a_burst_is_reported_with_the_time_for_which_it_met_a_queue(host, rtt_us, queued_us):
    socket = job(host, 0, MB)
    socket.do(SET_RTT, rtt_us)
    socket.write(MB)
    for _ in range(8):
        host.advance(0.001)
        socket.ack(10)
    socket.drain()
    host.advance(0.01)
    socket.write(MB)
    assert host.read(Burst)[-1].queued_us == queued_us


def test_a_socket_that_stays_busy_through_the_silences_is_reported(host):
    upload, exchange = job(host, 0, MB, sockets=2)
    upload.write()
    for _ in range(5):
        exchange.write(MB)
        exchange.drain()
        host.advance(0.3)
        upload.ack()
    assert host.read(Outlasted) == [Outlasted(upload.sid)]


@pytest.mark.parametrize(
    ("own", "sending", "idle"), [(0, 16, 24), (46, 46, 46), (16, 16, 16), (24, 16, 24)]
)
def test_a_jobs_own_mark_is_kept_but_wins_nothing(host, own, sending, idle):
    host.sockets[0].do(SET_TOS, own << 2 | 2)
    socket = job(host, 0, MB, turns(rule=CLASSES))
    socket.write(MB)
    assert socket.tos == sending << 2 | 2
    socket.drain()
    assert socket.dscp == idle


def test_a_starved_class_gets_its_probe_through(host):
    socket = job(host, 0, MB, turns(rule=CLASSES))
    socket.write(MB)
    socket.do(TIME_OUT)
    assert socket.dscp == 24


def test_marks_and_limits_end_with_the_lease(host):
    host.sockets[0].do(SET_TOS, 0)
    socket = job(host, 0, MB, turns(rule=CLASSES))
    host.hear(RIVAL, 0)
    socket.write(MB)
    assert (socket.dscp, socket.cwnd) == (16, 2)
    host.lease(0)
    socket.ack()
    assert (socket.dscp, socket.paced) == (0, 0)
    assert socket.cwnd > 500


def burst_across_a_lapse(host, lapse_s):
    """Its reported bytes and microseconds. The agent is back when half is sent."""
    socket = job(host, 0, 2 * MB)
    host.lease(0)
    host.advance(lapse_s)
    socket.write(2 * MB)
    for step in range(200):
        host.advance(0.001)
        if step == 100:
            host.lease(10)
        socket.ack(12)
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
    long = job(host, 0, 3 * MB, turns())
    short = job(host, 1, MB, turns((), own=RIVAL))
    short.write(MB)
    long.write(3 * MB)
    assert long.cwnd == 2
    short.do(CLOSE)
    host.advance(0.00625)
    assert (window(long), host.adds_up()) == (WINDOW, True)


def test_a_small_write_breaks_a_pause_in_two(host):
    socket = job(host, 0, MB)
    for size, pause_s in (MB, 0.03), (100, 0.01), (MB, 0.05), (MB, 0):
        socket.write(size)
        socket.drain(step=0)
        host.advance(pause_s)
    paused = [(burst.paused_us, burst.paused_squares) for burst in host.read(Burst)]
    growth = [after - before for before, after in zip(paused[0], paused[-1], strict=True)]
    assert growth[0] == pytest.approx(90_000, abs=10_000)
    assert growth[1] == pytest.approx(30_000**2 + 10_000**2 + 50_000**2, rel=0.05)
