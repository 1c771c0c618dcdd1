"""What the switch concludes of its links from the bursts that cross them."""

import math

import pytest

from mlcc.model import Span
from switch_emulator.checks import Meter, Route

G, MB = 1e8, 10**6
WAYS = {"a": ["a/up", "rack", "x/down"], "b": ["b/up", "rack", "y/down"]}


class Network:
    """Jobs a and b have NICs of their own, and share a rack's link."""

    def __init__(self, nics=G, rack=G):
        given = {link: rack if link == "rack" else nics for way in WAYS.values() for link in way}
        self.meter, self.now = Meter(given), 0.0

    def play(
        self, rounds, rate, *, apart=False, unqueued=False, others=(), size=20 * MB, exact=True
    ):
        """Each job gets `rate`, both at once or one after the other."""
        for _ in range(rounds):
            seconds, start = size / rate, self.now
            self.now += 2 * seconds + 0.1
            for i, (job, way) in enumerate(WAYS.items()):
                burst = Span(start + i * apart * (seconds + 0.01), seconds, size, 0, unqueued)
                routes = dict.fromkeys(way, Route(1.0, exact))
                self.meter.record((job, job), routes, [burst], self.now)
            self.meter.doubt(self.now, dict(others))
            list(self.meter.measure(self.now, dict(others), WAYS, 1))
        return {link: round(rate / G, 1) for link, rate in self.meter.measured.items()}


@pytest.mark.parametrize(("rate", "apart"), [(G / 2, False), (G, True), (0.9 * G, True)])
def test_rates_that_are_right_are_left_alone(rate, apart):
    network = Network()
    assert network.play(8, rate, apart=apart) == {}
    assert network.meter.at_least == {}


@pytest.mark.parametrize("factor", [0.1, 0.5, 2, 10, math.inf])
def test_a_shared_link_is_measured_whatever_was_given(factor):
    assert Network(rack=factor * G).play(4, G / 2) == {"rack": 1.0}


def test_of_links_that_carry_the_same_the_shared_one_is_blamed():
    assert Network().play(4, G / 2, apart=True) == {"rack": 0.5}


def test_a_link_that_carries_more_for_two_is_not_blamed_for_one():
    network = Network(nics=10 * G, rack=4 * G)
    network.play(1, G)
    assert network.play(4, G, apart=True) | {"rack": None} == {
        **dict.fromkeys(WAYS["a"] + WAYS["b"], 1.0),
        "rack": None,
    }


def test_a_link_that_limits_nothing_is_not_planned_at_what_it_has_carried():
    network = Network(nics=G / 10)
    assert network.play(4, G / 2) == {}
    assert network.meter.at_least["a/up"] == pytest.approx(G / 2, rel=0.01)
    assert network.meter.planned_rate("a/up") == math.inf


@pytest.mark.parametrize(("rack", "is_dropped"), [(G, False), (G / 2, True)])
def test_a_clock_that_is_a_little_off_does_not_raise_a_link(rack, is_dropped):
    meter = Network(rack=rack).meter
    for job, start in {"a": 0, "b": 0.015 - 0.005}.items():  # b truly starts as a ends
        bursts = [Span(start + i, 0.015, int(1.5 * MB)) for i in range(4)]
        meter.record((job, job), dict.fromkeys(WAYS[job], Route(1.0, True)), bursts, 4)
    list(meter.measure(4, {}, WAYS, 1))
    assert ("rack" in meter.at_least) == is_dropped


def test_a_rate_that_falls_is_followed_down_and_then_back_up_under_pacing():
    network = Network()
    network.play(4, G / 2)
    assert network.play(4, G / 4) == {"rack": 0.5}
    for _ in range(200):
        network.play(1, min(G, network.meter.planned_rate("rack")), apart=True, unqueued=True)
    assert network.meter.planned_rate("rack") == G


@pytest.mark.parametrize(
    "cause", [{"unqueued": True}, {"others": {"rack": G / 3}}, {"size": MB // 4}], ids=str
)
def test_bursts_that_say_nothing_of_the_link_do_not_lower_it(cause):
    assert Network().play(8, G / 3, **cause) == {}


def test_slow_bursts_whose_rates_differ_lower_nothing():
    network = Network()
    assert [network.play(1, G / share) for share in (3, 5, 4, 6) * 4] == [{}] * 16


def test_other_traffic_anywhere_on_the_way_voids_a_verdict_on_the_nics():
    network = Network(rack=10 * G)
    network.meter.record(("b", "b"), {"rack": Route(1.0, True)}, [], 0)
    for start in range(3):
        burst, routes = Span(start, 0.4, 20 * MB), dict.fromkeys(WAYS["a"], Route(1.0, True))
        network.meter.record(("a", "a"), routes, [burst], start + 1)
    network.meter.forget_job(-1, "b")
    list(network.meter.measure(3, {}, "a", 1))
    assert "a/up" in network.meter.measured
    network.meter.doubt(4, {"rack": G})
    assert network.meter.measured == {}


def test_slow_jobs_with_no_link_in_common_hint_at_links_that_are_not_known():
    meter = Network().meter
    for job, way in WAYS.items():
        assert not meter.has_slow_strangers()
        bursts = [Span(start, 0.3 + start % 2 / 5, 20 * MB) for start in range(5)]
        meter.record((job, job), dict.fromkeys(way[::2], Route(1.0, True)), bursts, 5)
        list(meter.measure(5, {}, job, 1))
    assert (meter.has_slow_strangers(), meter.measured) == (True, {})


def test_bursts_that_two_links_limit_in_turn_lower_neither():
    meter = Network(rack=1.5 * G).meter
    for start in range(8):
        # The rack's link limits all of a's burst, but is full for only a small part of b's.
        bursts = {"a": Span(start, 0.1, int(7.5 * MB)), "b": Span(start, 0.9, int(87.5 * MB))}
        for job, burst in bursts.items():
            routes = dict.fromkeys(WAYS[job], Route(1, True))
            meter.record((job, job), routes, [burst], start + 1)
        list(meter.measure(start + 1, {}, WAYS, 1))
    assert meter.measured == {}


def test_a_rival_that_leaves_does_not_make_the_link_seem_slow():
    (network := Network()).play(4, G / 2)
    meter, routes = network.meter, dict.fromkeys(WAYS["a"], Route(1.0, True))
    meter.forget_job(network.now, "b")

    def report(*starts):
        bursts = [Span(network.now + start, 0.4, 20 * MB) for start in starts]
        meter.record(("a", "a"), routes, bursts, bursts[-1].end)
        list(meter.measure(bursts[-1].end, {}, "a", 1))
        return set(meter.measured)

    assert not report(-0.1)
    assert report(1, 2, 3) == set(WAYS["a"])


@pytest.mark.parametrize(("rival_at", "lowered"), [(3, []), (10, WAYS["a"])])
def test_a_rival_that_is_heard_of_late_voids_what_it_may_have_caused(rival_at, lowered):
    meter = Network().meter

    def report(job, starts, known_until):
        bursts = [Span(start, 0.4, 20 * MB) for start in starts]
        meter.record((job, job), dict.fromkeys(WAYS[job], Route(1.0, True)), bursts, known_until)
        list(meter.measure(known_until, {}, job, 1))
        return set(meter.measured)

    assert report("a", [0, 1, 2], 3) == set(WAYS["a"])
    assert report("b", [], rival_at) == set(lowered)
    assert report("a", [], rival_at) == set(lowered)


def test_other_traffic_that_is_noticed_late_voids_the_measure():
    network = Network()
    assert network.play(3, G / 3) == {"rack": 0.7}
    assert not network.meter.is_sure(network.now, "rack")
    assert network.play(1, G / 3, others={"rack": G / 3}) == {}


def test_shares_that_are_only_a_mean_do_not_raise_a_link():
    network = Network(rack=G / 10)
    network.play(8, G / 2, exact=False)
    assert network.meter.planned_rate("rack") == G / 10
