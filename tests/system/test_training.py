import json
import re
import subprocess

import psutil
import pytest
from commands import MLCC, mlcc, output, result
from rig import eventually
from standing import standing
from training import train

from mlcc_workloads.scenarios import find_scenario, load_scenario

pytestmark = [pytest.mark.kernel, pytest.mark.timeout(300)]

BUILT = [
    pytest.param(name, marks=pytest.mark.frameworks) for name in ("horovod", "byteps", "mxnet")
]
QUICK = ["--size=1MB", "--iterations=4"]


@pytest.fixture(scope="module")
def hosts():
    with standing("mlcc"):
        yield


def launch(template, *flags, logs):
    printed = output("workload", "run", template, "--testbed", f"--logs={logs}", "--", *flags)
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.parametrize("template", [pytest.param("ddp", marks=pytest.mark.slow), *BUILT])
def test_scheduled_jobs_are_learned_and_end_in_the_same_weights(template):
    scenario = load_scenario(find_scenario(f"{template}-pair"))
    a, b = scenario.jobs
    b = b.model_copy(update={"flags": ["--seed=1", *["--hook"] * (template != "mxnet")]})
    unscheduled, _ = train(scenario.network, [a, b], "cubic", 12)
    scheduled, known = train(scenario.network, [a, b], "mlcc", 12)
    weights = [job.facts["weights"] for job in scheduled]
    assert weights == [job.facts["weights"] for job in unscheduled]
    assert weights[0] != weights[1]
    assert known["a", "traffic", "volume"] == pytest.approx(a.size, rel=0.05)
    assert ("a", "hook", "volume") not in known
    if template != "mxnet":
        assert known["b", "traffic", "volume"] == pytest.approx(
            known["b", "hook", "volume"], rel=0.05
        )


@pytest.mark.slow
def test_bench_runs_the_schemes_beside_a_replayed_job(tmp_path):
    text = find_scenario("speculative-beside").read_text().replace('"h3", "h4"', '"h3"')
    text += '[[job]]\nname = "marina"\ntemplate = "marina"\nhosts = ["h1", "h2"]\n'
    text += 'compute = "50ms"\nsize = "1MB"\niterations = 5\nflags = ["--method=vr-marina"]\n'
    (path := tmp_path / "schemes.toml").write_text(text)
    saved = tmp_path / "result.json"
    [run] = result("bench", path, "--algorithms=mlcc", "--iterations=5", "--save", saved)["runs"]
    assert [len(job["iterations_s"]) >= 5 for job in run["jobs"]] == [True] * 3
    output("report", saved, "-o", tmp_path / "report.html")


@pytest.mark.slow
def test_the_same_steps_give_the_same_weights_whoever_updates(hosts, tmp_path):
    reports = [launch(name, *QUICK, logs=tmp_path) for name in ("aggregated", "aggregated-ps")]
    by_all_reduce, by_server = ([r["weights"] for r in own if "weights" in r] for own in reports)
    assert by_all_reduce == by_server == by_server[:1] * 2


def test_the_experiment_saves_and_draws_its_curves(hosts, tmp_path):
    saved, picture = tmp_path / "curves.json", tmp_path / "curves.png"
    flags = ["--features=5000", "--methods=gd,marina", "--keep=0.2", "--target=0.5"]
    launch("marina-experiment", *flags, f"--output={saved}", f"--plot={picture}", logs=tmp_path)
    descent, marina = json.loads(saved.read_text())["curves"]
    assert descent["reached"]
    assert marina["reached"]
    assert descent["points"][1]["bytes"] == pytest.approx(4 * 5000, rel=0.15)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_layered_templates_train(hosts, tmp_path):
    for template in ("fsdp", "moe", "pipeline"):
        reports = launch(template, *QUICK, logs=tmp_path)
        assert sum("weights" in report for report in reports) == 2, template
        assert all(report["loss"] > 0 for report in reports if "loss" in report), template


@pytest.mark.parametrize(
    "template",
    [
        pytest.param("trainer", marks=pytest.mark.slow),
        pytest.param("zero3", marks=pytest.mark.frameworks),
    ],
)
def test_others_training_code_is_learned_and_ends_in_the_same_weights(template):
    scenario = load_scenario(find_scenario(f"{template}-uplink"))
    unscheduled, _ = train(scenario.network, scenario.jobs, "cubic", 12)
    scheduled, known = train(scenario.network, scenario.jobs, "mlcc", 12)
    assert [job.facts["weights"] for job in scheduled] == [j.facts["weights"] for j in unscheduled]
    passes = {"trainer": 1, "zero3": 2}[template]
    volume = passes * scenario.jobs[1].size
    assert known["b", "traffic", "volume"] == pytest.approx(volume, rel=0.25)


def test_a_scripts_complaint_is_shown_without_its_launchers_traceback(hosts, tmp_path):
    (path := tmp_path / "data").write_text("1 1:1\nnonsense\n")
    where = ["--testbed", f"--logs={tmp_path}"]
    done = mlcc("workload", "run", "marina-experiment", *where, "--", f"--data={path}")
    assert done.returncode == 1
    assert f"{path}: line 2 is not like" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("template", ["ddp", *BUILT])
def test_a_failed_rank_stops_its_job_and_shows_its_log(hosts, tmp_path, template):
    command = [*MLCC, "workload", "run", template, "--testbed", f"--logs={tmp_path}", "--job=j"]
    command += ["--", "--size=1MB", "--iterations=1000000", "--wait=50ms"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        while "iteration" not in job.stdout.readline():
            assert job.poll() is None
        everyone = psutil.Process(job.pid).children(recursive=True)
        last = [process for process in everyone if not process.children()]
        assert {process.environ()["MLCC_JOB"] for process in last} == {"j"}
        max(last, key=lambda process: "--wait=50ms" in process.cmdline()).kill()
        said = job.communicate()[1]
    assert job.returncode == 1
    assert re.search(rf"on h\d failed with status \d+. From {tmp_path}/\d-\w+.log:", said)
    eventually(lambda: not any(process.is_running() for process in everyone))
