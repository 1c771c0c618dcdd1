import json

import pytest
from commands import complaint, output

from mlcc_lab.commands.bench import matched_alone_s, offset_jobs
from mlcc_lab.results import JobTimes, Result, playing_order, summarise_repeats, summarise_run
from mlcc_lab.results.repeats import estimate
from mlcc_workloads.scenarios import find_scenario, load_scenario


def run_with(algorithm, slowdown):
    return summarise_run(algorithm, [JobTimes("a", [slowdown * n for n in range(6)])], {"a": 1})


def played(**slowdowns):
    names, repeats = list(slowdowns), len(next(iter(slowdowns.values())))
    order = playing_order(len(names), repeats)
    runs = [run_with(names[i], slowdowns[names[i]][n]) for n, i in order]
    summary = summarise_repeats(runs, repeats)
    return Result(scenario="x", runs=runs, repeats=repeats, summary=summary)


@pytest.mark.parametrize(("count", "factor"), [(2, 12.706), (3, 4.303), (5, 2.776), (1000, 1.962)])
def test_an_interval_is_students(count, factor):
    found = estimate([count] + [0] * (count - 1))  # its mean and its standard error are 1
    assert (found.low, found.high) == pytest.approx((1 - factor, 1 + factor), abs=0.001)


def test_one_repeat_gives_no_interval():
    assert estimate([1.25]).text() == "1.250"


def test_a_difference_is_taken_within_each_repeat():
    result = played(cubic=[1.1, 1.5, 1.3], mlcc=[1.0, 1.39, 1.21])
    assert [run.algorithm[0] for run in result.runs] == list("cmmccm")
    cubic, mlcc = result.summary
    assert (cubic.mean_slowdown.text(), cubic.difference) == ("1.300 ±0.497", None)
    assert mlcc.difference.text(signed=True) == "-0.100 ±0.025"


def test_a_report_has_one_row_for_each_algorithm(tmp_path):
    result = played(**{"<b>": [1.1, 1.5, 1.3], "mlcc": [1.0, 1.39, 1.21]})
    (saved := tmp_path / "r.json").write_text(result.to_json())
    output("report", saved, "-o", page := tmp_path / "r.html")
    text = page.read_text()
    assert (text.count("<tr"), text.count("<img"), text.count("<b>")) == (3, 4, 0)
    assert "<td>-0.100 ±0.025</td>" in text

    stored = json.loads(result.to_json())
    saved.write_text(json.dumps(stored | {"runs": stored["runs"][:2]}))
    assert "names a run that it does not have" in complaint("report", saved, "-o", page)


def test_a_seed_gives_starts_all_over_the_period():
    def gaps(repeats, seed):
        return [b.start - a.start for a, b in offset_jobs(scenario, repeats, seed)]

    scenario = load_scenario(find_scenario("pair"))
    assert gaps(3, 0) == gaps(5, 0)[:3] != gaps(3, 1)
    assert {int(gap % 0.431 / 0.0431) for gap in gaps(100, 0)} == set(range(10))
    assert all(min(job.start for job in jobs) == 0 for jobs in offset_jobs(scenario, 5, 0))


def test_cross_traffic_gets_an_offset_too():
    repeats = offset_jobs(load_scenario(find_scenario("cross-traffic")), 3, 0)
    assert len({job.start - jobs[0].start for jobs in repeats for job in jobs if job.cross}) == 3


def test_offsets_keep_a_late_job_late():
    scenario = load_scenario(find_scenario("pair"))
    scenario.jobs[1] = scenario.jobs[1].model_copy(update={"start": 5.0})
    assert all(5 <= late.start < 5.44 for _, late in offset_jobs(scenario, 20, 0))


def test_no_iteration_that_begins_in_the_warm_up_counts():
    times = JobTimes("a", [0, 2, 4, 6, 8, 9.5, 11.5, 12.5, 13.5])
    [job] = summarise_run("x", [times], {"a": 1}, warm_up_s=10).jobs
    assert (job.counted, job.slowdown) == ((6, 8), 1)


def test_a_job_whose_sizes_vary_is_compared_with_the_same_iterations_alone():
    alone = JobTimes("a", [0, 1, 2, 3, 4, 5, 7, 9, 10, 11])
    run = summarise_run("x", [JobTimes("a", alone.marks_s[:8])], {"a": 1}, warm_up_s=5)
    assert matched_alone_s(alone, [run]) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--repeats 0", "above zero"),
        ("--repeats 99999999999", "at most 1000"),
        ("--warm-up 10s --duration 10s", "must be longer"),
        ("--iterations 9 --duration 10s", "give one"),
    ],
)
def test_wrong_flags_are_explained(flags, message):
    assert message in complaint("bench", "pair", *flags.split())
