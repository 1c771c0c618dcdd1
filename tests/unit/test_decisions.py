"""The switch's record and its decisions, with no server and with time as an argument."""

import gc
from functools import partial

import pytest

from mlcc.model import (
    PAYLOAD,
    Carrier,
    Demand,
    JobName,
    JobReport,
    Phases,
    Plan,
    Progress,
    Span,
    Steering,
    Topology,
    Transfer,
)
from switch_emulator.checks import Trials, Why
from switch_emulator.cluster import Agents, Cluster, Hello, Job, Nic, Sender
from switch_emulator.decisions import (
    Intervals,
    Measures,
    enter_report,
    enter_unheard,
    finish,
    follow_links,
    lossless_classes,
    sweep,
)
from switch_emulator.policies import make_policy
from switch_emulator.scheduler import JobState

LINK, X, Y = 1e6 / PAYLOAD, JobName(0, "x"), JobName(0, "y")
PHASES = Phases((0.6,), (400_000,))


class Switch:
    """Jobs x and y send from hosts a and b to the sink. Alone, each iteration takes 1 s."""

    def __init__(self, policy="mlcc", hosts=("a", "b", "sink"), topology=None, **options):
        self.policy, self.now = make_policy(policy), 0.0
        checks = self.policy.uses_claims
        self.cluster = Cluster(topology or Topology(), self.policy, checks=checks, **options)
        self.agents = Agents(self.cluster)
        self.hosts = {name: self.connect(name) for name in hosts}
        self.sending, self.plans, self.changes = {X: "a", Y: "b"}, {}, []

    def connect(self, name):
        return self.agents.connect(self.now, Hello(name, (name,), (Nic("eth0", LINK),), 7413), name)

    def demand(self, job, host, *, summary=True):
        progress = Progress(True, volume=PHASES.volume, period_s=1.0, gap_s=0.6)
        key = Transfer(job, host, self.cluster.hosts.locate("sink")[0], 1)
        self.agents.hear(self.now, self.hosts[host], [Demand(key, progress, summary=summary)], [])

    def play(self, iterations, *, plain_s=1.4, steered_s=1.0, before=lambda: None):
        """Returns why each job is plain afterwards."""
        for _ in range(iterations):
            seconds = steered_s if self.plans.get(X) is Steering.TURNS else plain_s
            sample, self.now = Span(self.now, seconds, PHASES.volume, 1), self.now + seconds
            for job, host in self.sending.items():
                self.demand(job, host)
                report = JobReport(job, host, PHASES, seconds)
                enter_report(self.cluster, self.now, report, Measures((), [sample], self.now, 8))
            before()
            self.review()
        return [(reason := self.cluster.reason(job)) and reason.why for job in (X, Y)]

    def review(self):
        self.cluster.schedule(self.now)
        follow_links(self.cluster, self.now, 0.0)
        finish(sweep(self.cluster), self.now)
        self.changes.append(changes := self.cluster.take_changes(self.now))
        self.plans |= {job: plan.steering for (job, _), plan in changes.plans.items()}


def test_rivals_get_a_baseline_and_then_take_turns():
    switch = Switch()
    assert switch.play(1) == [Why.BASELINE] * 2
    assert switch.plans == {X: Steering.SHARE, Y: Steering.SHARE}
    assert switch.play(2) == [None] * 2
    assert switch.plans == {X: Steering.TURNS, Y: Steering.TURNS}
    assert not any(changes.ceilings for changes in switch.changes)


def test_a_clock_is_sure_once_two_messages_have_been_as_quick():
    host, verdicts = Switch().hosts["a"], []
    for now, delay_s in enumerate([0.3, 0.1, 0.2, 0.001, 0.002, 0.5]):
        host.read_clock(now, now - delay_s, 0.0)
        verdicts.append(host.is_clock_sure)
    assert verdicts == [False] * 4 + [True] * 2


def test_steady_jobs_cause_no_changes_and_their_gain_is_recorded():
    switch = Switch()
    switch.play(40)
    assert not any(c.plans or c.verdicts or c.warnings for c in switch.changes[3:])
    record = switch.cluster.jobs[X].trials.record
    assert record in switch.cluster.unsaved
    assert (record.gain.value, record.steered_s) == pytest.approx((0.4, 38))
    assert record.gpus == [8]


def test_steering_that_hurts_is_ended():
    switch = Switch()
    assert switch.play(5, steered_s=2.0) == [Why.JOB_CLEARLY_SLOWER] * 2
    assert switch.plans[X] is Steering.SHARE


def test_steering_is_not_judged_by_the_time_before_a_newcomer_was_learned():
    switch = Switch()
    switch.play(8)
    switch.cluster.jobs[Y].trials = Trials(Y)  # it has restarted
    switch.review()
    samples = [Span(switch.now + 1.6 * i, 1.6, PHASES.volume, 1) for i in range(4)]
    switch.now = samples[-1].end
    switch.demand(X, "a")
    switch.demand(Y, "b")
    measures = Measures((), samples, switch.now, 8)
    enter_report(switch.cluster, switch.now, JobReport(Y, "b", PHASES, 1.6), measures)
    switch.review()
    reasons = [switch.play(1)[1] for _ in range(8)]
    assert reasons == [None] * 8


def test_a_job_whose_rival_stops_is_left_alone():
    switch = Switch()
    switch.play(4)
    del switch.sending[Y]
    assert switch.play(5) == [Why.ALONE, Why.ASLEEP]


def test_an_observing_switch_steers_nothing():
    switch = Switch(observing=True)
    assert switch.play(5) == [Why.OBSERVING] * 2
    assert set(switch.plans.values()) == {Steering.SHARE}


def test_a_rival_policy_steers_unchecked():
    switch = Switch("slots")
    assert (switch.play(1), switch.plans[X]) == ([None] * 2, Steering.GRANTS)


@pytest.mark.parametrize(
    ("is_paused", "paused", "whys"),
    [(True, set(), [Why.PAUSED] * 2), (False, {Y}, [Why.ALONE, Why.PAUSED])],
)
def test_a_pause_holds_until_it_is_lifted(is_paused, paused, whys):
    switch = Switch()
    switch.play(4)
    switch.cluster.obey(switch.now, is_paused, paused, {})
    assert switch.play(3) == whys
    assert switch.cluster.others.is_on(["host/sink/down"]) != is_paused
    switch.cluster.obey(switch.now, False, set(), {})
    assert switch.play(4) == [None] * 2
    assert not switch.cluster.others.is_on(["host/sink/down"])


def test_a_job_whose_claims_are_lost_listens_for_them_until_they_arrive():
    switch = Switch()
    assert switch.play(4)[0] is None
    enter_unheard(switch.cluster, switch.hosts["a"], ["b"])
    assert switch.play(30) == [Why.UNHEARD, Why.ALONE]
    assert "from host 'b' do not reach 'a'" in switch.cluster.warnings(switch.now)[0]
    plan = switch.cluster.scheduler.jobs[X].plans["a"]
    assert (plan.steering, plan.exchange.contests) == (Steering.SHARE, ())
    assert [voice.host for voice in plan.voices] == ["b"]
    enter_unheard(switch.cluster, switch.hosts["a"], [])
    assert switch.play(1) == [None] * 2


def test_times_without_claims_do_not_count_against_steering():
    switch = Switch()
    switch.play(3)
    switch.play(2, steered_s=1.55)
    enter_unheard(switch.cluster, switch.hosts["a"], ["b"])
    switch.play(1)
    assert [len(job.trials.samples) for job in switch.cluster.jobs.values()] == [6, 6]
    enter_unheard(switch.cluster, switch.hosts["a"], [])
    switch.play(8)
    assert switch.cluster.jobs[Y].trials.record.gain.value == pytest.approx(0.4)


def transfer(switch, job, host, peer, *, carrier=Carrier.TCP, **flags):
    key = Transfer(job, host, switch.cluster.hosts.locate(peer)[0], 2, carrier=carrier)
    demand = Demand(key, Progress(True, rate=1e5), summary=True, **flags)
    switch.agents.hear(switch.now, switch.hosts[host], [demand], [])
    return key


@pytest.mark.parametrize("steered_s", [1.0, 2.0], ids=["steered", "left alone"])
def test_background_traffic_gives_way_whatever_the_trial_says(steered_s):
    switch, backup = Switch(hosts=("a", "b", "c", "sink")), JobName(0, "backup")
    upload = partial(transfer, switch, backup, "c", "sink", side=True)
    for _ in range(8):
        reasons = switch.play(1, steered_s=steered_s, before=upload)
        plan = switch.cluster.scheduler.parts(backup)[0].plans["c"]
        assert sorted(voice.host for voice in plan.voices) == ["a", "b"]
        assert len(plan.uploads.contests[0].rivals) == 2
    assert (reasons[0] is None, switch.cluster.reason(backup)) == (steered_s == 1, None)
    switch.cluster.obey(switch.now, True, set(), {})
    switch.play(1, before=upload)
    assert switch.cluster.scheduler.parts(backup)[0].plans["c"] == Plan(Steering.SHARE)


@pytest.mark.parametrize(
    ("hosts", "peer", "is_held"),
    [(["sink"], "store", True), (["sink"], "b", False), ([], "sink", False)],
    ids=["a store", "a host with an agent", "a rank with no agent"],
)
def test_only_what_comes_from_outside_the_job_is_a_download(hosts, peer, is_held):
    switch = Switch(hosts=["a", "b", *hosts])
    key = transfer(switch, X, "a", peer, carrier=Carrier.DOWNLOAD)
    switch.play(3)
    assert switch.cluster.scheduler.grant(key, 1).side == is_held


@pytest.mark.parametrize("is_endless", [False, True])
def test_a_lone_host_that_sends_without_a_pause_to_a_store_is_uploading(is_endless):
    switch = Switch(hosts=("a", "b", "c", "sink"))
    key = transfer(switch, JobName(0, "lone"), "c", "store", is_endless=is_endless)
    switch.play(3)
    assert switch.cluster.scheduler.grant(key, 1).side == is_endless


def test_other_traffic_counts_on_the_uplinks_that_it_crosses():
    topology = Topology()
    for rack, hosts in {"r1": "ab", "r2": ["sink"]}.items():
        topology.add_rack(rack, LINK)
        for host in hosts:
            topology.add_host(host, LINK, rack)
    switch = Switch(topology=topology)
    peers = {"b": 1.0, "sink": 2.0, "store": 4.0}
    senders = [Sender("eth0", False, "rsync", 1, *each, "no-job") for each in peers.items()]
    switch.cluster.hosts.set_survey(switch.hosts["a"], senders)
    switch.review()
    assert switch.cluster.others.rates == {"host/a/up": 7, "rack/r1/up": 6}
    assert switch.cluster.others.unreported.get("rack/r1/down") == pytest.approx(6 * PAYLOAD)


def test_a_host_that_is_in_no_plan_may_go_unheard():
    switch = Switch()
    switch.play(3)
    enter_unheard(switch.cluster, switch.hosts["a"], ["sink"])
    assert switch.play(1) == [None] * 2


def test_jobs_whose_planning_fails_run_plain_and_are_tried_again():
    switch = Switch()
    switch.policy.plan = lambda now, group: 1 / 0
    switch.play(2)
    [(names, error)] = switch.changes[-1].failures
    assert (names, type(error), switch.cluster.errors) == ([X, Y], ZeroDivisionError, 1)
    switch.review()
    assert switch.play(0) == [Why.FAILED] * 2
    del switch.policy.plan
    assert (switch.play(4), switch.plans[X]) == ([None] * 2, Steering.TURNS)


def test_other_traffic_that_lasts_brings_a_new_baseline():
    switch = Switch()
    switch.play(10)
    backup = Sender("eth0", False, "rsync", 1, "elsewhere", LINK / 4, "no-job")
    for host in "ab":
        switch.cluster.hosts.set_survey(switch.hosts[host], [backup])
    assert [switch.play(1)[0] for _ in range(18)] == [None] * 13 + [Why.BASELINE] * 2 + [None] * 3


def test_jobs_meet_once_their_peers_agent_has_come():
    switch = Switch(hosts="ab")
    assert switch.play(3) == [Why.ALONE] * 2
    switch.connect("sink")
    switch.review()
    assert switch.cluster.groups.group(X) == [X, Y]


def test_a_silent_host_loses_its_ceiling_once_and_gets_it_back():
    switch = Switch("crux")
    for job, host in switch.sending.items():
        switch.demand(job, host, summary=False)
    switch.now = 1.0
    switch.demand(X, "a", summary=False)
    assert switch.agents.find_silent(1.0, 0.6, 6) == [switch.hosts["b"]]
    assert switch.agents.find_silent(1.1, 0.6, 6) == []
    switch.review()
    assert not switch.cluster.scheduler.jobs[Y].active
    switch.agents.hear(1.2, switch.hosts["b"], [], [])
    switch.review()
    assert switch.cluster.scheduler.jobs[Y].active


def test_jobs_that_have_left_leave_only_their_shape_and_their_records():
    switch = Switch()
    switch.play(5)
    for host in "ab":
        switch.agents.disconnect(switch.now, switch.hosts[host], "")
    jobs = [*switch.cluster.jobs.values(), *switch.cluster.scheduler.jobs.values()]
    switch.review()
    ids = set(map(id, jobs))
    del jobs
    gc.collect()
    assert not [o for o in gc.get_objects() if type(o) in (Job, JobState) and id(o) in ids]
    assert (switch.cluster.names(), switch.cluster.groups.group(X)) == ([], [X])
    assert switch.cluster.adviser.traffic("x")
    assert switch.cluster.hosts.fallback("a") == "its agent has left"


def test_a_new_topology_changes_the_rates_of_connected_hosts():
    switch, topology = Switch(), Topology()
    switch.play(4)
    topology.add_host("sink", LINK / 2)
    switch.cluster.links.set_topology(topology)
    assert switch.play(1) == [Why.BASELINE] * 2
    assert switch.cluster.scheduler.capacity["host/sink/down"] == pytest.approx(0.5e6)


@pytest.mark.parametrize(
    ("hosts", "usual", "timekeeper_s"), [(50, (0, 0), 0), (100, (1, 3), 1), (1000, (8, 18), 1)]
)
def test_the_report_interval_grows_with_the_cluster(hosts, usual, timekeeper_s):
    switch = Switch(hosts=["a", "b", "sink", *map(str, range(hosts - 3))])
    switch.play(1)
    intervals = Intervals(0, switch.cluster.hosts)
    assert intervals.of(0, switch.hosts["sink"]) == usual
    assert intervals.of(0, switch.hosts["a"]) == (timekeeper_s, usual[1])


def test_rdma_jobs_get_only_the_classes_that_a_weight_allows_and_none_in_a_pause():
    cluster = Switch(topology=Topology(lossless=(42, 34, 26))).cluster
    assert lossless_classes(cluster, 2) == (34, 26)
    cluster.obey(0, True, set(), {})
    assert lossless_classes(cluster, 2) == ()
