"""What an agent in a large cluster holds back, and what it tells at once."""

import pytest

from ccp_agent.control.outbox import HELD_SPANS, Outbox
from mlcc.model import Phases
from mlcc.rpc import switch_pb2

PHASES = Phases((0.5,), (1000,))


def demand(**fields):
    return switch_pb2.Demand(**{"id": 1, "summary": True, "volume": 1000, "period": 1} | fields)


def report(*starts, **fields):
    spans = [switch_pb2.Span(start=start, seconds=0.1, size=1000) for start in starts]
    return switch_pb2.JobReport(
        **{"job": "x", "period": 1, "bursts": spans, "samples": spans} | fields
    )


def empty(outbox, now=0.0):
    outbox.empty_into(message := switch_pb2.AgentMessage(clock=now))
    return message


@pytest.fixture
def outbox():
    outbox = Outbox()
    assert outbox.add_demand(0, demand())
    assert outbox.add_report(report(), PHASES)
    empty(outbox)
    outbox.holds_back = True
    return outbox


@pytest.mark.parametrize(
    ("at", "fields", "is_event"),
    [
        (1, {"volume": 1050}, False),
        (1, {"volume": 2000}, True),
        (1, {"summary": False}, True),
        (1, {"id": 2}, True),
        (5, {}, True),
    ],
)
def test_a_summary_is_an_event_if_the_job_changes_or_wakes(outbox, at, fields, is_event):
    assert outbox.add_demand(at, demand(**fields)) == is_event


def test_a_granted_transfer_tells_its_start_and_stop_and_little_between(outbox):
    told = []
    for at, active in (0.0, True), (0.05, True), (0.1, True), (0.25, True), (0.3, False):
        if outbox.add_demand(at, demand(summary=False, active=active)):
            told.append(empty(outbox, at).clock)
    assert told == [0.0, 0.25, 0.3]


def test_a_job_that_sent_since_the_last_message_is_not_shown_as_stopped(outbox):
    outbox.add_demand(1, demand(active=True))
    outbox.add_demand(1.1, demand(active=False))
    assert [[d.active for d in empty(outbox).demands] for _ in range(3)] == [[True], [False], []]


def test_held_reports_are_joined_and_account_for_all_their_time(outbox):
    assert not any(outbox.add_report(report(i), PHASES) for i in range(1, 21))
    [joined] = empty(outbox).jobs
    left_out, *bursts = joined.bursts
    assert (left_out.start, left_out.seconds, left_out.size) == (1, 13, 0)
    assert [burst.start for burst in bursts] == list(range(14, 21))
    assert len(joined.samples) == HELD_SPANS
    assert outbox.add_report(report(), Phases((0.5,), (2000,)))
