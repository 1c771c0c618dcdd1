import os

import pytest
from commands import complaint, output, result
from hypothesis import given, settings
from hypothesis import strategies as st

from ccp_agent.progress import SUMMARY_S
from mlcc.model import PAYLOAD
from mlcc.rpc import switch_pb2
from mlcc_lab.results import JobTimes, summarise_run
from mlcc_lab.simulator import Simulation, alone_s
from mlcc_lab.simulator.observed import predict
from mlcc_workloads.scenarios import JobSpec, Network
from switch_emulator.policies import NAMES, make_policy

TOPOLOGY = Network(hosts=4, link=f"{8e8 / PAYLOAD}bit").topology()  # 100 MB of payload a second


def ring(name, compute_s, size_mb, hosts=("h1", "h2"), **more):
    shape = {"compute": f"{compute_s}s", "size": f"{size_mb}MB"}
    return JobSpec(name=name, pattern="ring", hosts=list(hosts), **shape, **more)


def slowdowns(policy, *jobs, iterations=30):
    times = Simulation(TOPOLOGY, jobs, make_policy(policy)).run(iterations)
    run = summarise_run(policy, times, {job.name: alone_s(TOPOLOGY, job, 30) for job in jobs})
    return [job.slowdown for job in run.jobs]


def test_times_alone_are_those_of_arithmetic():
    server = JobSpec(
        name="p", pattern="ps", hosts=["h2", "h3"], server="h1", compute="1s", size="10MB"
    )
    assert alone_s(TOPOLOGY, server, 5) == pytest.approx(1.4)
    assert alone_s(TOPOLOGY, ring("r", 1, 40, ["h1", "h2", "h3", "h4"]), 5) == pytest.approx(1.6)
    # All but the last of four buckets hide behind the backward pass.
    assert alone_s(TOPOLOGY, ring("b", 1, 40, buckets=4), 5) == pytest.approx(1.1)


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [
        ({"pattern": "ring", "steps": [["0.1s", "10MB", 2], ["0.5s"]]}, 0.7 + 0.2 * 4 / 3),
        ({"pattern": "all-to-all", "compute": "1s", "size": "30MB"}, 1.2),
        ({"pattern": "pipeline", "compute": "1s", "size": "30MB"}, 1.6),
        ({"pattern": "ps", "server": "h1", "compute": "1s", "size": "10MB"}, 1.4),
    ],
)
def test_so_are_those_of_the_other_patterns(keys, seconds):
    job = JobSpec(name="j", hosts=["h1", "h2", "h3"], **keys)
    assert alone_s(TOPOLOGY, job, 5) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("scenario", "queues", "most"),
    [("sharded", 1, 1.08), ("sharded-uplink", 4, 1.08), ("buckets-uplink", 4, 1.2)],
)
def test_many_short_bursts_take_turns(scenario, queues, most):
    runs = result("simulate", scenario, "--queues", queues, "--iterations", 30)["runs"]
    assert runs[1]["worst_slowdown"] < most < runs[0]["mean_slowdown"] - 0.1


def test_fair_shares_go_by_socket():
    assert slowdowns("fair", ring("a", 0.2, 20), ring("b", 0.2, 20)) == [1.5, 1.5]
    many, one = slowdowns("fair", ring("a", 1e-6, 30, sockets=3), ring("b", 1e-6, 20))
    assert (many, one) == pytest.approx((4 / 3, 4), rel=0.01)


@pytest.mark.parametrize("buckets", [1, 4])
def test_jobs_that_fit_run_as_if_alone(buckets):
    jobs = [ring(name, 0.45, 15, buckets=buckets, jitter=0.01) for name in "abc"]
    assert max(slowdowns("mlcc", *jobs, iterations=100)) < 1.03


def test_with_checks_jobs_are_timed_under_plain_tcp_before_they_take_turns():
    jobs = [ring(name, 0.25, 20) for name in "ab"]
    checked, at_once = (
        Simulation(TOPOLOGY, jobs, make_policy("mlcc"), checks=checks).run(30)[0].iterations_s
        for checks in (True, False)
    )
    assert checked[:3] == pytest.approx([0.65] * 3)
    assert sum(at_once) < sum(checked)
    assert checked[8:] == pytest.approx([0.45] * 22)


def test_what_agents_tell_the_switch_does_not_grow_with_the_bursts():
    def demands_per_s(bursts):
        steps = [[f"{0.3 / bursts}s", f"{20 / bursts}MB", bursts], ["0.1s"]]
        jobs = [JobSpec(name=n, pattern="ring", hosts=["h1", "h2"], steps=steps) for n in "ab"]
        simulation, heard = Simulation(TOPOLOGY, jobs, make_policy("mlcc"), checks=True), []
        handle = simulation._scheduler.handle
        simulation.run(15)
        simulation._scheduler.handle = lambda now, own: heard.extend(own) or handle(now, own)
        start = simulation.now
        simulation.run(30)
        assert all(demand.summary for demand in heard)
        return len(heard) / 4 / (simulation.now - start)

    assert 0 < demands_per_s(1) <= 1 / SUMMARY_S >= demands_per_s(40) > 0


def test_weight_protects_a_job():
    light, heavy = slowdowns("mlcc", ring("a", 0.1, 30), ring("b", 0.1, 30, weight=8))
    assert heavy < 0.85 * light


def test_jobs_come_and_go():
    jobs = [ring("stays", 0.05, 20), ring("visits", 0.05, 20, start="2s", iterations=6)]
    stays, visits = Simulation(TOPOLOGY, jobs, make_policy("mlcc")).run(30)
    assert (visits.marks_s[0], len(visits.iterations_s)) == (2, 6)
    assert max(stays.iterations_s) > 0.3
    assert (stays.iterations_s[0], stays.iterations_s[-1]) == pytest.approx((0.25, 0.25))


SHAPES = st.tuples(
    st.sampled_from([0.05, 0.2, 0.6]),
    st.sampled_from([2, 10, 40]),
    st.sampled_from([("h1", "h2"), ("h2", "h3"), ("h1", "h3", "h4")]),
)


@settings(derandomize=True, database=None, max_examples=12, deadline=None, phases=["generate"])
@given(st.lists(SHAPES, min_size=2, max_size=5))
def test_no_job_starves(shapes):
    jobs = [ring(str(i), *shape, jitter=0.02) for i, shape in enumerate(shapes)]
    assert max(slowdowns("mlcc", *jobs, iterations=20)) <= 1.2 * max(slowdowns("fair", *jobs))


def test_figures_count_only_time_in_which_all_jobs_run():
    early = JobTimes("early", [0, 9, 10, 11, 12, 14, 16, 18, 20, 22, 24, 26, 27, 28])
    late = JobTimes("late", [12, 13, 14, 15, 18, 21, 26])
    run = summarise_run("x", [early, late], {"early": 1, "late": 1})
    assert [job.slowdown for job in run.jobs] == [2, pytest.approx(11 / 3, abs=1e-4)]


def test_the_command_runs_every_policy_and_repeats_itself():
    arguments = ["simulate", "pair", "--algorithms", ",".join(NAMES), "--iterations", "20"]
    first = result(*arguments)
    assert (first["version"], first["scenario"], first["simulated"]) == (1, "pair", True)
    means = {run["algorithm"]: run["mean_slowdown"] for run in first["runs"]}
    assert means.pop("fair") > 1.4
    assert means["mlcc"] < 1.02
    assert max(means.values()) < 1.3
    tables = {output(*arguments, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(tables) == 1


def test_the_command_refuses_what_it_cannot_run():
    assert "did you mean 'mlcc'?" in complaint("simulate", "pair", "--algorithms", "mlc")
    assert "did you mean 'pair'?" in complaint("simulate", "pairs")


@pytest.mark.parametrize(("destination", "volume"), [("h2", 0), ("*", 9), ("h1", 9)])
def test_a_job_whose_transfers_show_no_pattern_is_left_out_of_the_forecast(destination, volume):
    transfer = {"source": "h1", "destination": destination, "volume": volume}
    status = switch_pb2.Status(jobs=[{"volume": 9, "period": 1, "transfers": [transfer]}])
    assert predict(status) == {"saving": 0.0, "jobs": []}
