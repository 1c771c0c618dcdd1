import math
import re
from argparse import ArgumentParser
from collections import Counter
from itertools import islice, permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcc.model import PAYLOAD, Demand, JobReport, Phases, Progress, Steering, Topology, Transfer
from switch_emulator.policies import NAMES, add_policy_arguments, make_policy
from switch_emulator.policies.crux import compress
from switch_emulator.policies.sincronia import order
from switch_emulator.scheduler import Forecast, Scheduler, forecast

LINK = 100.0
"""Bytes of payload per second, so that rates read as percentages."""

PACING = [name for name in NAMES if name not in ("fair", "cassini")]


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
        demand = Demand(Transfer(job, *route), progress, weight, sockets)
        self.ceilings |= self.scheduler.handle(self.now, [demand])

    def follow(self, job, hosts, sizes, silences, varies=False, **report):
        """An all-to-all whose agents follow plans."""
        period_s = sum(silences) + sum(sizes) / LINK
        progress = Progress(True, volume=sum(sizes), period_s=period_s, gap_s=silences[0])
        for route in permutations(hosts, 2):
            self.scheduler.handle(self.now, [Demand(Transfer(job, *route), progress, summary=True)])
            phases = Phases(tuple(silences), tuple(sizes), varies)
            self.scheduler.report(JobReport(job, route[0], phases, period_s, **report))

    def steering(self, job, host="a"):
        return self.plans[job, host].steering

    def leave(self, job, route="ab"):
        self.ceilings |= self.scheduler.handle(self.now, [], [Transfer(job, *route)])
        self.ceilings.pop(Transfer(job, *route), None)

    def wait(self, seconds):
        end = self.now + seconds
        while (alarm := self.scheduler.next_alarm) is not None and alarm <= end:
            self.now = alarm
            self.ceilings |= self.scheduler.wake(alarm)
        self.now = end
        list(self.scheduler.plan(end))
        ceilings, plans = self.scheduler.take_planned()
        self.ceilings |= ceilings
        self.plans |= plans

    def rate(self, job, route="ab"):
        return round(self.ceilings.get(Transfer(job, *route), math.inf), 3)


def test_a_job_that_shares_no_link_has_no_ceiling():
    cluster = Cluster()
    cluster.demand("x", "ab", volume=50)
    cluster.demand("y", "de", volume=50)
    assert cluster.ceilings == {}


def test_the_job_that_is_nearly_done_goes_first_and_then_hands_over():
    cluster = Cluster()
    cluster.demand("x", volume=50, sent=40)
    cluster.demand("y", volume=50)
    assert (cluster.rate("x"), cluster.rate("y")) == (97, 3)
    cluster.demand("x", volume=50, active=False)
    assert (cluster.rate("x"), cluster.rate("y")) == (100, 100)


def test_weight_decides_between_like_jobs():
    cluster = Cluster()
    cluster.demand("x", volume=50)
    cluster.demand("y", volume=50, weight=2)
    assert cluster.rate("y") == 97


def test_jobs_with_no_period_share_by_weight_whatever_their_sockets():
    cluster = Cluster()
    cluster.demand("x", sockets=64)
    cluster.demand("y", weight=2)
    cluster.demand("z", volume=50)
    assert [cluster.rate(job) for job in "xyz"] == [25, 50, 25]


def test_what_the_leader_cannot_use_is_filled():
    cluster = Cluster()
    cluster.demand("x", "ad", volume=50, sent=40)
    cluster.demand("y", "be", volume=50)
    assert (cluster.rate("x", "ad"), cluster.rate("y", "be")) == (100, 50)


def test_a_grant_that_goes_unused_is_passed_on():
    cluster = Cluster()
    cluster.demand("x", volume=500, sent=400)
    cluster.demand("y", volume=500)
    for step in range(1, 9):
        cluster.now += 0.05
        cluster.demand("x", volume=500, sent=400 + step, rate=20)
    assert (cluster.rate("x"), cluster.rate("y")) == (25, 75)


def test_an_oversized_iteration_waits_its_turn_but_leaves_the_forecast_alone():
    cluster = Cluster()
    cluster.demand("x", volume=10)
    cluster.demand("y", volume=50)
    assert cluster.rate("x") == 97
    cluster.demand("x", volume=500, sent=15)
    assert cluster.rate("y") == 97
    usual = forecast(cluster.scheduler.jobs["x"], cluster.scheduler.capacity)
    assert usual.burst_s == pytest.approx(10 / LINK)


def test_a_job_that_leaves_is_forgotten():
    cluster = Cluster()
    cluster.demand("x", volume=50, sent=40)
    cluster.demand("y", volume=50)
    cluster.leave("x")
    assert cluster.rate("y") == math.inf
    assert list(cluster.scheduler.jobs) == ["y"]


SHORT = [1, 1, 2, 2], [0.05, 0.01, 0.02, 0.02]
"""Bursts of 10 and 20 ms."""


def narrow(cluster):
    for rack in "12":
        cluster.topology.add_rack(rack, LINK / PAYLOAD)
    return cluster


@pytest.mark.parametrize(
    ("other", "classes", "steering"),
    [
        pytest.param("ad", (), Steering.TURNS, id="on the same NICs"),
        pytest.param("be", (16, 8, 0), Steering.CLASSES, id="across an uplink"),
        pytest.param("be", (), Steering.SHARE, id="across an uplink without classes"),
        pytest.param("bc", (16, 8, 0), Steering.SHARE, id="apart"),
    ],
)
def test_short_bursts_are_left_to_the_datapath(other, classes, steering):
    cluster = narrow(Cluster(classes=classes))
    cluster.follow("x", "ad", *SHORT)
    cluster.follow("y", other, *SHORT)
    cluster.wait(0.5)
    plan = cluster.plans["x", "a"]
    assert (plan.steering, plan.rate, cluster.ceilings) == (steering, LINK, {})
    assert len(plan.rule.bounds_s) == (2 if steering is Steering.CLASSES else 0)


@pytest.mark.parametrize(("varies", "steering"), [(False, Steering.TURNS), (True, Steering.SHARE)])
def test_an_uneven_all_to_all_is_left_to_share(varies, steering):
    cluster = Cluster(classes=(8, 0))
    for job in "xy":
        cluster.follow(job, "abc", *SHORT, varies=varies)
    cluster.wait(0.5)
    assert cluster.steering("x") is steering


def test_long_bursts_across_an_uplink_get_grants():
    cluster = narrow(Cluster())
    for job, hosts in [("x", "ad"), ("y", "be")]:
        cluster.follow(job, hosts, [20], [0.3])
    cluster.wait(0.5)
    assert cluster.steering("x") is Steering.GRANTS


def test_classes_that_are_not_honoured_are_not_used():
    cluster = narrow(Cluster(classes=(8, 0)))
    cluster.follow("x", "ad", *SHORT, classes_ignored=True)
    cluster.follow("y", "be", *SHORT)
    cluster.wait(0.5)
    assert cluster.steering("y", "b") is Steering.SHARE


def test_a_job_beside_an_agent_that_knows_only_grants_takes_grants_too():
    cluster = Cluster()
    cluster.follow("x", "ab", [20], [0.3])
    cluster.demand("old", volume=20, gap=0.3)
    cluster.wait(0.5)
    assert (cluster.steering("x"), list(cluster.plans)) == (
        Steering.GRANTS,
        [("x", "a"), ("x", "b")],
    )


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
    cluster.scheduler.handle(0, [Demand(Transfer("x", "b", "a"), part, summary=True)])
    cluster.wait(0.5)
    assert cluster.plans["x", "b"].rate == LINK


def test_an_upload_neither_slows_its_job_nor_ends_its_turns():
    cluster = Cluster()
    for _ in range(3):
        for route in ("ab", "ba"):
            cluster.demand("x", route, volume=50, sent=40)
            cluster.demand("y", route, volume=50)
        cluster.demand("x", "ac")
        cluster.wait(0.5)
    assert cluster.scheduler.grant(Transfer("x", "a", "c"), 1).side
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
        active[Transfer(event["job"], *event["route"])] = event["active"]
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
    cluster = Cluster()
    cluster.demand("x", volume=50, sent=40)
    cluster.demand("y", volume=50)
    cluster.scheduler.set_plain(0, "x", True)
    cluster.wait(0)
    assert (cluster.rate("x"), cluster.rate("y")) == (math.inf, math.inf)
    cluster.scheduler.set_plain(0, "x", False)
    cluster.wait(0)
    assert (cluster.rate("x"), cluster.rate("y")) == (97, 3)


def test_jobs_take_no_turns_on_a_nic_that_they_share_with_other_traffic():
    cluster = Cluster()
    for job in "xy":
        cluster.follow(job, "ab", [1], [0.02])
    cluster.wait(0.1)
    assert cluster.steering("x") is Steering.TURNS
    cluster.scheduler.set_shared_links({"host/a/up"})
    cluster.wait(0.1)
    assert cluster.steering("x") is Steering.SHARE


@pytest.mark.parametrize("method", ["plan", "steering", "speeds"])
def test_an_error_in_the_policy_costs_only_its_group(method, monkeypatch):
    cluster, failed = Cluster(), set()
    policy = make_policy("mlcc")
    cluster.scheduler = Scheduler(cluster.topology, policy, on_error=lambda n, _: failed.update(n))
    working = getattr(policy, method)

    def failing(*args, **options):
        if "name='bad" in repr(args):
            raise KeyError
        return working(*args, **options)

    monkeypatch.setattr(policy, method, failing)
    for job, hosts in [("bad1", "ab"), ("bad2", "ab"), ("x", "de"), ("y", "de")]:
        cluster.follow(job, hosts, [1], [0.02])
    for job in ("bad1", "bad2") if method == "speeds" else ():
        cluster.demand(job, volume=1)
    cluster.wait(0.1)
    assert (failed, cluster.steering("x", "d")) == ({"bad1", "bad2"}, Steering.TURNS)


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
    parts = scheduler, scheduler._planner, scheduler._policy
    assert not re.findall(r"'[xyz]\d+", repr([vars(part) for part in parts]))
