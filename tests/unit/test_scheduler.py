import math
import re
from argparse import ArgumentParser
from collections import Counter
from itertools import islice, permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcc.model import (
    PAYLOAD,
    Carrier,
    Contest,
    Demand,
    JobName,
    JobReport,
    Part,
    Phases,
    Plan,
    Progress,
    Rival,
    Steering,
    Topology,
    Transfer,
)
from switch_emulator.policies import NAMES, add_policy_arguments, make_policy
from switch_emulator.policies.crux import compress
from switch_emulator.policies.sincronia import order
from switch_emulator.scheduler import Forecast, Scheduler, forecast
from switch_emulator.scheduler.claims import Contender, Role, Voices

LINK = 100.0
"""Bytes of payload per second, so that rates read as percentages."""

PACING = [name for name in NAMES if name not in ("fair", "cassini", "mlcc")]


def named(label):
    return JobName(0, label)


class Cluster:
    """Hosts a to f, three to a rack."""

    def __init__(self, policy="mlcc", *flags, classes=()):
        self.topology = Topology(classes=classes)
        for rack, hosts in [("1", "abc"), ("2", "def")]:
            self.topology.add_rack(rack, 1.5 * LINK / PAYLOAD)
            for host in hosts:
                self.topology.add_host(host, LINK / PAYLOAD, rack)
        add_policy_arguments(parser := ArgumentParser())
        self.scheduler = Scheduler(self.topology, make_policy(policy, parser.parse_args(flags)))
        self.now = 0.0
        self.ceilings, self.plans = {}, {}

    def demand(
        self, job, route="ab", *, active=True, volume=0, gap=1.0, weight=1.0, sockets=1, **more
    ):
        progress = Progress(active, volume=volume, gap_s=gap if volume else 0, **more)
        demand = Demand(Transfer(named(job), *route), progress, weight, sockets)
        self.ceilings |= self.scheduler.handle(self.now, [demand])

    def follow(self, job, hosts, sizes, silences, varies=False, carrier=Carrier.TCP):
        """An all-to-all whose agents follow plans."""
        period_s = sum(silences) + sum(sizes) / LINK
        progress = Progress(True, volume=sum(sizes), period_s=period_s, gap_s=silences[0])
        for route in permutations(hosts, 2):
            key = Transfer(named(job), *route, ord(route[1]), carrier=carrier)
            self.scheduler.handle(self.now, [Demand(key, progress, summary=True)])
            phases = Phases(tuple(silences), tuple(sizes), varies)
            self.scheduler.report(JobReport(named(job), route[0], phases, period_s))

    def steering(self, job, host="a"):
        return self.plans[job, host].steering

    def leave(self, job, route="ab"):
        self.ceilings |= self.scheduler.handle(
            self.now,
            [],
            [Transfer(named(job), *route), Transfer(named(job), *route, ord(route[1]))],
        )
        self.ceilings.pop(Transfer(named(job), *route), None)

    def wait(self, seconds):
        end = self.now + seconds
        while (alarm := self.scheduler.next_alarm) is not None and alarm <= end:
            self.now = alarm
            self.ceilings |= self.scheduler.wake(alarm)
        self.now = end
        list(self.scheduler.plan(end))
        ceilings, plans = self.scheduler.take_planned()
        self.ceilings |= ceilings
        self.plans |= {(job.label, host): plan for (job, host), plan in plans.items()}

    def rate(self, job, route="ab"):
        return round(self.ceilings.get(Transfer(named(job), *route), math.inf), 3)


def test_steady_jobs_that_would_lock_into_each_others_silences_rank_by_the_iteration():
    cluster = Cluster("mlcc")
    for job in "xy":
        cluster.follow(job, "ab", [53, 53], [1.92, 0.1])
    cluster.wait(1)
    assert cluster.plans["x", "a"].rule.whole_iteration


def test_a_job_that_shares_no_link_has_no_ceiling():
    cluster = Cluster("sincronia")
    cluster.demand("x", "ab", volume=50)
    cluster.demand("y", "de", volume=50)
    assert cluster.ceilings == {}


def test_the_job_that_is_nearly_done_goes_first_and_then_hands_over():
    cluster = Cluster("sincronia")
    cluster.demand("x", volume=50, sent=40)
    cluster.demand("y", volume=50)
    assert (cluster.rate("x"), cluster.rate("y")) == (97, 3)
    cluster.demand("x", volume=50, active=False)
    assert (cluster.rate("x"), cluster.rate("y")) == (100, 100)


def test_weight_decides_between_like_jobs():
    cluster = Cluster("sincronia")
    cluster.demand("x", volume=50)
    cluster.demand("y", volume=50, weight=2)
    assert cluster.rate("y") == 97


def test_jobs_with_no_period_share_by_weight_whatever_their_sockets():
    cluster = Cluster("sincronia")
    cluster.demand("x", sockets=64)
    cluster.demand("y", weight=2)
    cluster.demand("z", volume=50)
    assert [cluster.rate(job) for job in "xyz"] == [25, 50, 25]


def test_what_the_leader_cannot_use_is_filled():
    cluster = Cluster("sincronia")
    cluster.demand("x", "ad", volume=50, sent=40)
    cluster.demand("y", "be", volume=50)
    assert (cluster.rate("x", "ad"), cluster.rate("y", "be")) == (100, 50)


def test_a_grant_that_goes_unused_is_passed_on():
    cluster = Cluster("sincronia")
    cluster.demand("x", volume=500, sent=400)
    cluster.demand("y", volume=500)
    for step in range(1, 9):
        cluster.now += 0.05
        cluster.demand("x", volume=500, sent=400 + step, rate=20)
    assert (cluster.rate("x"), cluster.rate("y")) == (25, 75)


def test_an_oversized_iteration_waits_its_turn_but_leaves_the_forecast_alone():
    cluster = Cluster("sincronia")
    cluster.demand("x", volume=10)
    cluster.demand("y", volume=50)
    assert cluster.rate("x") == 97
    cluster.demand("x", volume=500, sent=15)
    assert cluster.rate("y") == 97
    usual = forecast(cluster.scheduler.jobs[named("x")], cluster.scheduler.capacity)
    assert usual.burst_s == pytest.approx(10 / LINK)


def test_a_job_that_leaves_is_forgotten():
    cluster = Cluster()
    cluster.demand("x", volume=50, sent=40)
    cluster.demand("y", volume=50)
    cluster.leave("x")
    assert cluster.rate("y") == math.inf
    assert list(cluster.scheduler.jobs) == [named("y")]


SHORT = [1, 1, 2, 2], [0.05, 0.01, 0.02, 0.02]
"""Bursts of 10 and 20 ms."""


def narrow(cluster):
    for rack in "12":
        cluster.topology.add_rack(rack, LINK / PAYLOAD)
    return cluster


def voices(plan):
    return {voice.host: voice for voice in plan.voices}


@pytest.mark.parametrize("shape", [SHORT, ([20], [0.3])], ids=["short", "long"])
@pytest.mark.parametrize("classes", [(), (16, 8, 0)], ids=["one queue", "classes"])
@pytest.mark.parametrize("other", ["ad", "be"], ids=["on the same NICs", "across an uplink"])
def test_jobs_that_meet_take_turns_by_claims(other, classes, shape):
    cluster = narrow(Cluster(classes=classes))
    cluster.follow("x", "ad", *shape)
    cluster.follow("y", other, *shape)
    cluster.wait(0.5)
    plan, rival = cluster.plans["x", "a"], cluster.plans["y", other[0]]
    assert (plan.steering, plan.rule.classes, cluster.ceilings) == (Steering.TURNS, classes, {})
    assert plan.exchange == Part(LINK, (Contest(1, (Rival(rival.own_voice, 1, False),)),))
    assert rival.exchange.contests == (Contest(1, (Rival(plan.own_voice, 1, True),)),)
    assert (plan.leader_voice, cluster.plans["x", "d"].leader_voice) == (0, plan.own_voice)


@pytest.mark.parametrize("hosts", [("ad", "bc"), ("ad", "be")], ids=["apart", "a wide uplink"])
def test_jobs_that_fit_are_not_steered(hosts):
    cluster = Cluster()
    for rack in "12":
        cluster.topology.add_rack(rack, 2 * LINK / PAYLOAD)
    for job, own in zip("xy", hosts, strict=True):
        cluster.follow(job, own, *SHORT)
    cluster.wait(0.5)
    assert set(cluster.plans.values()) == {Plan(Steering.SHARE)}


def test_only_transfers_over_a_contended_link_are_steered():
    cluster = narrow(Cluster())
    cluster.follow("x", "abd", *SHORT, varies=True)
    cluster.follow("y", "ce", *SHORT)
    cluster.wait(0.5)
    assert cluster.plans["x", "a"].free_transfers == {ord("b")}
    assert voices(cluster.plans["x", "a"])["a"].listeners == ("b", "c", "d")
    assert not cluster.plans["x", "b"].own_voice  # a speaks for it on the way up


def test_a_voice_keeps_its_id_only_while_it_keeps_its_listeners():
    def own_voice():
        cluster.follow("x", "ad", *SHORT)
        cluster.wait(0.1)
        return cluster.plans["x", "a"].own_voice

    cluster = narrow(Cluster())
    cluster.follow("y", "be", *SHORT)
    first = own_voice()
    cluster.follow("y", "be", [4, 4], [0.1, 0.02])
    assert own_voice() == first
    cluster.leave("y", "be")  # as when the agent of b starts again
    cluster.follow("y", "be", *SHORT)
    second = own_voice()
    cluster.follow("z", "cf", *SHORT)
    assert len({first, second, own_voice()}) == 3


def test_a_wide_job_costs_each_host_a_few_copies():
    hosts = [f"h{i:03}" for i in range(600)]
    group = [
        Contender(
            name, {"up": 1.0}, {host: Counter(up=1) for host in own}, own[0], Role.TAKES_TURNS
        )
        for name, own in [("x", hosts[::2]), ("y", hosts[1::2])]
    ]
    seats = Voices().seat(group, lambda speaker: True)
    copies = [voices(seat)["h000"].listeners for seat in seats.values()]
    assert (max(map(len, copies)), sorted(sum(copies, ()))) == (16, hosts[1:])
    assert sum(bool(seat.own_voice) for seat in seats.values()) == 2


def test_a_job_with_no_period_takes_turns_too():
    cluster = Cluster()
    cluster.follow("x", "ab", [20], [0.3])
    cluster.scheduler.handle(
        0, [Demand(Transfer(named("y"), "a", "b"), Progress(True), summary=True)]
    )
    cluster.scheduler.report(JobReport(named("y"), "a", None))
    cluster.wait(0.5)
    assert [cluster.steering(job) for job in "xy"] == [Steering.TURNS] * 2


def test_a_group_with_an_rdma_job_takes_turns():
    cluster = Cluster()
    cluster.follow("x", "ab", [20], [0.3])
    cluster.follow("y", "ab", [20], [0.3], carrier=Carrier.WRITES)
    cluster.wait(0.5)
    assert {plan.steering for plan in cluster.plans.values()} == {Steering.TURNS}


def test_side_traffic_has_the_last_priority_even_beside_its_own_job_alone():
    cluster = Cluster()
    upload = Demand(Transfer(named("x"), "a", "c"), Progress(True), summary=True, side=True)
    cluster.follow("x", "ab", *SHORT)
    cluster.scheduler.handle(0, [upload])
    cluster.wait(0.5)
    plan = cluster.plans["x", "a"]
    [(_, [rival])] = plan.uploads.contests
    assert (plan.uploads.rate, rival.voice) == (LINK, plan.own_voice)
    assert (plan.exchange.contests, cluster.steering("x", "b")) == ((), Steering.SHARE)
    cluster.scheduler.handle(cluster.now, [], [upload.transfer])
    cluster.wait(0.1)
    assert cluster.plans["x", "a"] == Plan(Steering.SHARE)


def test_beside_an_idle_neighbour_a_job_runs_as_plain_tcp():
    cluster = Cluster()
    cluster.follow("idle", "ab", *SHORT)
    for _ in range(4):
        cluster.follow("x", "ab", *SHORT)
        cluster.wait(0.5)
    assert cluster.steering("x") is Steering.SHARE
    cluster.demand("y", "de", volume=50, active=False)
    cluster.wait(2)
    cluster.demand("z", "de", volume=50)
    assert cluster.rate("z", "de") == math.inf


def test_a_host_that_learned_a_part_of_the_iteration_keeps_its_rate():
    cluster = Cluster()
    cluster.follow("x", "ab", [2] * 10, [0.02] * 10)
    part = Progress(True, volume=2, period_s=0.04, gap_s=0.02)
    cluster.scheduler.handle(
        0, [Demand(Transfer(named("x"), "b", "a", ord("a")), part, summary=True)]
    )
    cluster.follow("y", "ab", *SHORT)
    cluster.wait(0.5)
    assert cluster.plans["x", "b"].exchange.rate == LINK


def test_an_upload_neither_slows_its_job_nor_ends_its_turns():
    cluster = Cluster("sincronia")
    for _ in range(3):
        for route in ("ab", "ba"):
            cluster.demand("x", route, volume=50, sent=40)
            cluster.demand("y", route, volume=50)
        cluster.demand("x", "ac")
        cluster.wait(0.5)
    assert cluster.scheduler.grant(Transfer(named("x"), "a", "c"), 1).side
    assert max(cluster.rate("x"), cluster.rate("y")) > 90
    assert 1 < cluster.rate("x", "ac") < 5


def test_crux_gives_one_class_to_jobs_that_share_no_link():
    jobs = [
        Forecast(str(i), 1, ((link, 1.0),), (4 - i,), (1,), 1, 4 - i, 0)
        for i, link in enumerate("ppqq")
    ]
    assert compress(jobs, 3) == [0, 1, 1, 2]


def test_mltcp_shares_by_the_fraction_sent():
    cluster = Cluster("mltcp")
    cluster.demand("x", volume=70, sent=20)  # 1.75 * 2/7 + 0.25 = 0.75
    cluster.demand("y", volume=70)
    assert (cluster.rate("x"), cluster.rate("y")) == (75, 25)


def test_crux_puts_the_job_with_most_compute_per_byte_first():
    cluster = Cluster("crux")
    cluster.demand("x", volume=50, sent=49, gap=1)
    cluster.demand("y", volume=50, gap=2)
    assert cluster.rate("y") == 97


def test_sincronia_orders_by_the_bottleneck():
    # Link p has most work, and job 0 most of that. Then q has, and job 2.
    work = [{"p": 5.0}, {"p": 2.0, "q": 1.0}, {"q": 3.0}]
    assert order(work, [1.0, 1.0, 1.0]) == [1, 2, 0]


def test_slots_books_the_cheapest_slots_earliest_first():
    cluster = Cluster("slots", "--slot", "1s", "--headroom", "1.5")
    cluster.demand("x", volume=100)  # 150 bytes: all of slot 0, and half of slot 1
    cluster.demand("y", volume=100)
    assert (cluster.rate("x"), cluster.rate("y")) == (97, 3)
    cluster.wait(0.9)
    cluster.demand("x", volume=100, active=False)
    assert cluster.rate("y") == 3  # it keeps to its booking, though the link is free
    cluster.wait(0.1)
    assert cluster.rate("y") == 100


def test_slots_keeps_a_flow_level_with_the_one_that_it_feeds():
    cluster = Cluster("slots", "--slot", "1s")
    cluster.demand("x", "ab", volume=100)
    cluster.demand("y", "ab", volume=100)
    cluster.demand("y", "bc", volume=100)
    assert cluster.rate("y", "ab") == 50


EVENTS = st.lists(
    st.fixed_dictionaries(
        {
            "job": st.sampled_from("vwxyz"),
            "route": st.permutations("abcdef").map(lambda hosts: "".join(hosts[:2])),
            "active": st.sampled_from([True, True, False]),
            "volume": st.sampled_from([0, 10, 50, 400]),
            "sent": st.integers(0, 60),
            "rate": st.sampled_from([0, 5, 90]),
            "weight": st.sampled_from([0.001, 1, 1, 1000]),
            "wait": st.sampled_from([0, 0.01, 0.4]),
        }
    ),
    max_size=25,
)


def play(policy, events):
    """Yields the ceilings of the active transfers after each event."""
    cluster, active = Cluster(policy), {}
    for event in map(dict, events):
        cluster.now += event.pop("wait")
        cluster.ceilings |= cluster.scheduler.wake(cluster.now)
        cluster.demand(**event)
        active[Transfer(named(event["job"]), *event["route"])] = event["active"]
        yield cluster, {key: cluster.ceilings.get(key, math.inf) for key in active if active[key]}


@pytest.mark.parametrize("policy", PACING)
@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(EVENTS)
def test_no_shared_link_is_oversubscribed_and_no_transfer_is_stopped(policy, events):
    for cluster, ceilings in play(policy, events):
        allotted, jobs = Counter(), {}
        for key, ceiling in ceilings.items():
            assert ceiling > 0
            for link in cluster.topology.path(key.src, key.dst):
                allotted[link] += ceiling
                jobs.setdefault(link, set()).add(key.job)
        for link, total in allotted.items():
            if len(jobs[link]) > 1:
                assert total <= cluster.topology.capacity[link] * PAYLOAD * 1.0001


@pytest.mark.parametrize("policy", NAMES)
@settings(derandomize=True, database=None, max_examples=15, deadline=None)
@given(EVENTS)
def test_equal_input_gives_equal_output(policy, events):
    first, second = ([ceilings for _, ceilings in play(policy, events)] for _ in range(2))
    assert first == second


def test_a_plain_job_has_no_ceiling_and_holds_nobody_back():
    cluster = Cluster("sincronia")
    cluster.demand("x", volume=50, sent=40)
    cluster.demand("y", volume=50)
    cluster.scheduler.set_plain(0, named("x"), True)
    cluster.wait(0)
    assert (cluster.rate("x"), cluster.rate("y")) == (math.inf, math.inf)
    cluster.scheduler.set_plain(0, named("x"), False)
    cluster.wait(0)
    assert (cluster.rate("x"), cluster.rate("y")) == (97, 3)


@pytest.mark.parametrize("method", ["plan", "steering", "allocate"])
def test_an_error_in_the_policy_costs_only_its_group(method, monkeypatch):
    cluster, failed = Cluster(), set()
    policy = make_policy("mlcc")
    cluster.scheduler = Scheduler(cluster.topology, policy, on_error=lambda n, _: failed.update(n))
    working = getattr(policy, method)

    def failing(*args, **options):
        if "'bad" in repr(args):
            raise KeyError
        return working(*args, **options)

    monkeypatch.setattr(policy, method, failing)
    for job, hosts in [("bad1", "ab"), ("bad2", "ab"), ("x", "de"), ("y", "de")]:
        cluster.follow(job, hosts, [1], [0.02])
    for job in ("bad1", "bad2") if method == "allocate" else ():
        cluster.demand(job, volume=1)
    cluster.wait(0.1)
    assert (failed, cluster.steering("x", "d")) == ({named("bad1"), named("bad2")}, Steering.TURNS)


def test_jobs_that_have_left_leave_nothing_even_in_the_middle_of_a_plan():
    cluster = Cluster()
    for steps in range(12):
        jobs = [f"{name}{steps}" for name in "xyz"]
        for job in jobs:
            cluster.follow(job, "ab", [1], [0.02])
        planning = cluster.scheduler.plan(cluster.now)
        list(islice(planning, steps))
        for job, route in product(jobs, ["ab", "ba"]):
            cluster.leave(job, route)
        list(planning)
    cluster.wait(1)
    scheduler = cluster.scheduler
    parts = scheduler, scheduler._planner, scheduler._planner._voices, scheduler._policy
    assert not re.findall(r"'[xyz]\d+", repr([vars(part) for part in parts]))
