"""What an observing switch says that steering would save."""

import pytest
from rich.console import Console

from mlcc.cli.status_view import render
from mlcc.model import PAYLOAD
from mlcc.rpc import switch_pb2
from mlcc_lab.simulator.observed import predict

ALONE_S = 0.5
"""Each job computes for 0.3 s, and sends for 0.2."""


def observed(*pairs):
    """Each pair of jobs shares two hosts. A job is its period now, and its sockets."""
    status = switch_pb2.Status(observing=True)
    for number, pair in enumerate(pairs):
        hosts, jobs = [f"a{number}", f"b{number}"], [2 * number, 2 * number + 1]
        for host in hosts:
            status.hosts.add(name=host)
            for way in ("up", "down"):
                link = f"host/{host}/{way}"
                status.links.add(name=link, rate=1e8 / PAYLOAD, jobs=jobs, contended=True)
        for i, (period_s, sockets) in zip(jobs, pair, strict=True):
            times = {"volume": 20e6, "period": period_s}
            job = status.jobs.add(name=f"job{i}", weight=1, **times)
            for src, dst in (hosts, hosts[::-1]):
                job.transfers.add(source=src, destination=dst, sockets=sockets, gap=0.3, **times)
    return status


def forecast(*pairs):
    jobs = predict(observed(*pairs))["jobs"]
    return [job["saving"] if job["steered"] else None for job in jobs]


def saving(period_s):
    return pytest.approx(1 - ALONE_S / period_s, abs=0.02)


def test_jobs_that_overlap_would_run_as_if_alone():
    assert forecast([(0.7, 1), (0.7, 1)]) == [saving(0.7)] * 2


def test_jobs_that_do_better_now_than_the_model_would_be_left_alone():
    prediction = predict(status := observed([(0.44, 1), (0.44, 1)]))
    assert [(job["period"], job["saving"]) for job in prediction["jobs"]] == [(0.44, 0)] * 2
    with (console := Console(width=200)).capture() as shown:
        console.print(render(status, prediction))
    assert shown.get().count("none; it would be left alone") == 2
    assert "would save 0% of" in shown.get()


def test_one_jobs_gain_does_not_excuse_harm_to_another():
    assert forecast([(0.9, 1), (0.44, 1)]) == [None, None]


def test_a_job_that_gains_by_its_sockets_now_is_shown_its_loss():
    assert forecast([(0.9, 1), (0.44, 8)]) == [saving(0.9), saving(0.44)]


def test_each_group_is_judged_by_itself():
    savings = forecast([(0.44, 1), (0.44, 1)], [(0.7, 1), (0.7, 1)])
    assert savings == [None, None, saving(0.7), saving(0.7)]
