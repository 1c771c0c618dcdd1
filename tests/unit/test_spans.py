"""Which iterations a job is timed by."""

from ccp_agent.progress.spans import Spans


def timed(spans):
    return [(sample.start, sample.seconds) for sample in spans.take()[1]]


def test_an_iteration_that_spans_a_restart_is_not_timed():
    spans = Spans()
    spans.add_iterations([(0, 1, 9), (1, 2, 9)])
    spans.interrupt(4.9)
    spans.add_iterations([(1, 2, 9), (2, 5, 9), (5, 6, 9)])
    assert timed(spans) == [(0, 1), (1, 1), (5, 1)]


def test_a_job_that_starts_a_process_in_each_iteration_is_still_timed():
    spans = Spans()
    for start in range(6):
        spans.interrupt(start + 0.5)
        spans.add_iterations([(start, start + 1, 9)])
    assert timed(spans) == [(0, 1), (2, 1), (4, 1)]
