"""The judgement of slow jobs: on evidence recorded from real runs, and on cases made up for it."""

import gzip
import json
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict

from ccp_agent.progress import JobMonitor, Tally
from mlcc.rpc import switch_pb2
from switch_emulator.diagnosis import Diagnosis, Evidence, Flow, Stall, Use, Window, describe
from switch_emulator.server import evidence_from_wire

RECORDED = [
    Path(__file__).parent / f"recorded/{shape}.json.gz"
    for shape in ("ring-4", "mesh-4", "pipeline-6", "ddp-3")
]
RATE, SIZE, HOSTS = 100e6, 20e6, ["h1", "h2", "h3", "h4"]


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_a_recorded_run_gives_each_staged_fault_one_finding(path):
    record, diagnosis, found = json.loads(gzip.decompress(path.read_bytes())), Diagnosis(), {}
    for clock, fields in record["evidence"]:
        diagnosis.examine(clock, evidence_from_wire(ParseDict(fields, switch_pb2.Evidence())))
        for finding in diagnosis.findings:
            found.setdefault(finding, (clock, finding.suspect))
    for (at, suspect), fault in zip(found.values(), record["faults"], strict=True):
        culprit, cables, _ = fault["place"]
        places = [suspect.link or suspect.host, *suspect.alternatives]
        assert suspect.cause == fault["cause"]
        assert fault["start"] < at < fault["end"]
        assert {place.rpartition("/")[0] or place for place in places} & set(cables or [culprit])
    assert all(finding.until for finding in found)


class Ring:
    """Four hosts that compute for 0.3 s, and then each send for 0.2 s."""

    def __init__(self):
        self.diagnosis, self.now = Diagnosis(), 0.0

    def run(self, windows=3, compute_s=0.3, late=(), slow=(), resent=0, uses=(), **evidence):
        late, slow = dict(late), dict(slow)
        period_s = compute_s + max(late.values(), default=0) + max(slow.values(), default=0.2)
        for _ in range(windows):
            self.now += 8 * period_s
            own = {}
            for host, peer in zip(HOSTS, [*HOSTS[1:], "h1"], strict=True):
                sending_s, pause_s = 8 * slow.get(host, 0.2), compute_s + late.get(host, 0)
                lost = resent * (host in slow)
                queued_s = 1.6 if lost else sending_s
                links = f"host/{host}/up", f"host/{peer}/down"
                flow = Flow(peer, links, 8 * SIZE, sending_s, queued_s, lost * 8 * SIZE)
                times = sending_s, 8 * pause_s, 8 * pause_s**2, sending_s
                own[host] = Window(self.now, 8 * period_s, 8 * SIZE, 8, *times, [flow])
            rates = {f"host/{host}/{way}": RATE for host in HOSTS for way in ("up", "down")}
            self.evidence = Evidence(own, {}, rates, uses, **evidence)
            self.diagnosis.examine(self.now, self.evidence)
        return self.found

    def stand_still(self, seconds, **stalls):
        stalls = {host: Stall(self.now)._replace(**stalls.get(host, {})) for host in HOSTS}
        self.diagnosis.examine(self.now + seconds, self.evidence._replace(stalls=stalls))
        return self.found

    @property
    def found(self):
        suspects = [finding.suspect for finding in self.diagnosis.findings]
        assert all(all(describe(suspect)) for suspect in suspects)
        return [(s.cause, s.link or s.host, *s.alternatives) for s in suspects]


@pytest.fixture(params=["once healthy", "never healthy"])
def ring(request):
    (ring := Ring()).run(3 if request.param == "once healthy" else 0)
    return ring


def test_a_late_host_is_named_with_what_it_costs(ring):
    assert ring.run(late={"h3": 0.2}) == [("straggler", "h3")]
    assert ring.diagnosis.slowdown == pytest.approx(1.4)
    assert ring.diagnosis.findings[0].cost == pytest.approx(0.2 / 0.7)
    assert not ring.run()
    assert ring.diagnosis.slowdown == pytest.approx(1)


def test_a_neighbour_that_fills_the_link_is_named_and_the_link_is_not_blamed(ring):
    use = Use("host/h2/up", RATE * 0.3, "b", is_exchange=True)
    assert ring.run(slow={"h2": 0.4}, uses=[use]) == [("neighbour", "host/h2/up")]
    assert ring.diagnosis.slowdown == pytest.approx(1.4)


def test_a_neighbour_too_small_to_explain_it_is_not_blamed(ring):
    use = Use("host/h2/up", RATE * 0.05, "b", is_exchange=True)
    assert ring.run(slow={"h2": 1, "h3": 1}, uses=[use]) == [("slow-link", "host/h3/up")]


def test_where_two_cables_fit_both_are_given(ring):
    assert ring.run(slow={"h2": 1}, resent=0.05) == [("loss", "host/h2/up", "host/h3/down")]


def test_with_no_topology_no_nic_is_blamed_for_what_an_uplink_would_explain(ring):
    assert ring.run(slow={"h2": 1, "h4": 1}, has_topology=False) == [("unknown", "")]


def test_a_link_that_delivers_more_than_its_rate_is_not_called_slow():
    (ring := Ring()).run(slow=dict.fromkeys(HOSTS, 0.05))
    assert not ring.run(slow=dict.fromkeys(HOSTS, 0.15))


def test_a_jobs_own_checkpoint_slows_it_but_is_no_finding(ring):
    assert not ring.run(slow={"h1": 0.4}, uses=[Use("host/h1/up", RATE / 2, "a", is_own=True)])
    assert ring.diagnosis.slowdown == pytest.approx(1.4)


def test_a_checkpoint_that_has_ended_still_explains_the_windows_that_it_lies_in():
    (ring := Ring()).run()
    ring.run(1, slow={"h1": 0.4})
    ring.run(1, slow={"h1": 0.4}, uses=[Use("host/h1/up", RATE / 2, "a", is_own=True)])
    ring.diagnosis.examine(ring.now + 1, ring.evidence._replace(uses=[]))
    assert not ring.found


@pytest.mark.parametrize("compute_s", [0.1, 0.9])
def test_a_change_of_its_own_work_becomes_the_measure(compute_s):
    (ring := Ring()).run()
    assert not ring.run(compute_s=compute_s)
    assert ring.diagnosis.slowdown == pytest.approx(1)
    ring.run(compute_s=compute_s, late={"h1": compute_s + 0.2})
    assert ring.diagnosis.slowdown == pytest.approx(2)


def test_one_slow_window_is_no_finding():
    (ring := Ring()).run()
    for host in HOSTS:
        assert not ring.run(1, late={host: 1})
        assert not ring.run(1)


@pytest.mark.parametrize(
    ("stalls", "patience_s", "found"),
    [
        ({"h2": {"unanswered_s": 0.3}}, 10, ("hang", "h2")),
        ({"h2": {"unanswered_s": 0.3}, "h3": {"is_stopped": True}}, 10, ("hang", "h3")),
        ({"h2": {"unanswered_s": 0.3}, "h3": {"unanswered_s": 0.29}}, 10, ("hang", "h2", "h3")),
        ({"h2": {"unanswered_s": 0.3, "is_working": True}}, 300, ("hang", "h2")),
        (
            {"h2": {"unanswered_s": 0.3}, "h3": {"unanswered_s": 0.2, "since": 9}},
            10,
            ("hang", "h3"),
        ),
        ({}, 60, ("hang", "")),
        ({"h2": {"unanswered_s": 0.1}}, 60, ("hang", "h2")),
        ({"h2": {"unanswered_s": 0.01, "has_unread": True}}, 10, ("hang", "h2")),
        (
            {"h1": {"undelivered": ["h2"]}, "h2": {"undelivered": ["h3"]}},
            10,
            ("loss", "host/h2/up"),
        ),
    ],
)
def test_a_job_that_stands_still(stalls, patience_s, found):
    (ring := Ring()).run()
    assert not ring.stand_still(patience_s - 1, **stalls)
    assert ring.diagnosis.slowdown == 0
    assert ring.stand_still(patience_s + 1, **stalls) == [found]
    ring.now += patience_s + 1
    assert not ring.run(1)


def test_tallies_are_of_whole_iterations_even_once_the_silences_are_gone():
    tally, now, position, cuts = Tally(monitor := JobMonitor()), 0.0, 0, {}
    for burst in range(120):
        silence_s = 0.01 if burst % 4 else 0.2
        now += silence_s
        monitor.start_burst(now, silence_s, position)
        tally.start_burst(now, silence_s, position, None)
        now, position = now + 0.02, position + 10**6
        cuts[tally.totals] = None
    first, *_, last = filter(None, cuts)
    assert all(totals.size % (4 * 10**6) == 0 for totals in filter(None, cuts))
    assert (last.at - first.at) / last.iterations == pytest.approx(0.31)
    assert last.sending / last.iterations == pytest.approx(0.08)
    for _ in range(200):
        tally.advance(now := now + 0.1, position := position + 400_000)
    assert now - tally.totals.at < 5
    assert not tally.is_stalled(now + 1) and tally.is_stalled(now + 4)
