"""One real run with a lossy cable and then a hang, as each of the operator's tools shows it."""

import html
import json
import os
import re
import signal
import sys
import urllib.parse
from contextlib import ExitStack

import pairs
import psutil
import pytest
import shared
from commands import MLCC
from rig import eventually
from watching import on, playing, status

from mlcc_lab.testbed import SWITCH, owned_testbed
from mlcc_workloads.scenarios import JobSpec, Network

pytestmark = pytest.mark.kernel

NAME = "<b>\x1b[2J"
JOB = JobSpec(name=NAME, pattern="ring", hosts=["h1", "h2", "h3"], compute="150ms", size="1.5MB")
LOSS = """add table inet lossy; add chain inet lossy c { type filter hook forward priority 0; };
    add rule inet lossy c iifname "to-h2" numgen random mod 100 < 5 drop;
    add rule inet lossy c oifname "to-h2" numgen random mod 100 < 5 drop"""
GET = "import sys, urllib.request as u; print(u.build_opener(u.ProxyHandler({})).open(sys.argv[1]).read().decode())"  # noqa: E501


def mlcc(testbed, *words, switch=SWITCH):
    return on(testbed, "core", *MLCC, *words, "--switch", switch)


def why(testbed, *flags, **options):
    return json.loads(mlcc(testbed, "why", "--json", *flags, **options))["jobs"]


def await_finding(testbed, cause, **options):
    def look():
        jobs = why(testbed, **options)
        return [job for job in jobs if cause in [f["cause"] for f in job["findings"]]]

    return eventually(look, 60)[0]


def rank_on(testbed, host, job):
    namespace = os.stat(f"/run/netns/{testbed.namespace(host)}").st_ino  # noqa: PTH116
    [rank] = [
        child
        for child in psutil.Process().children()
        if child.status() != psutil.STATUS_ZOMBIE
        and os.stat(f"/proc/{child.pid}/ns/net").st_ino == namespace  # noqa: PTH116
        and child.environ().get("MLCC_JOB") == job
    ]
    return rank


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    flags = ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking"]
    flags += [f"--user-data-dir={tmp_path_factory.mktemp('browser')}", "--virtual-time-budget=900"]
    page = "http://127.0.0.1:7414/#" + urllib.parse.urlencode({"user": 0, "name": NAME, "ago": 600})
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=4, link="200Mbit"), "cubic")
        testbed.start_switch("--observe", "--metrics=127.0.0.1:7413", "--page=127.0.0.1:7414")
        testbed.start_agents(JOB.hosts)
        with playing(testbed, [JOB]), ExitStack() as stack:
            [testbed.healthy] = eventually(lambda: [j for j in why(testbed) if j["slowdown"]], 40)
            assert not on(testbed, "r1", "nft", LOSS)
            testbed.lossy, testbed.status = await_finding(testbed, "loss"), mlcc(testbed, "status")
            assert not on(testbed, "r1", "nft", "delete table inet lossy")
            testbed.rank = rank_on(testbed, "h3", NAME)
            testbed.rank.send_signal(signal.SIGSTOP)
            stack.callback(testbed.rank.send_signal, signal.SIGCONT)
            testbed.hung, testbed.text = await_finding(testbed, "hang"), mlcc(testbed, "why")
            testbed.metrics = on(
                testbed, "core", sys.executable, "-c", GET, "http://127.0.0.1:7413"
            )
            testbed.page = on(testbed, "core", "chromium", *flags, "--dump-dom", page)
            testbed.of_host = status(testbed, "--host=h2")
        eventually(lambda: not why(testbed))
        yield testbed


def test_a_healthy_job_has_no_finding(run):
    assert (run.healthy["name"], run.healthy["findings"]) == (NAME, [])


def test_the_lossy_cable_is_named_first_in_the_status(run):
    finding = run.lossy["findings"][0]
    assert (finding["host"], finding["alternatives"]) == ("h2", [])
    assert "until" not in finding and "job" not in finding
    assert 0.09 < finding["cost"] < 1 and run.lossy["slowdown"] > 1.1
    assert run.status.index("Packets are lost") < run.status.index("h[1-3]")
    assert "\x1b" not in run.status


def test_the_stopped_process_is_named_and_the_old_slowdown_is_gone(run):
    [finding] = run.hung["findings"]
    assert (finding["host"], finding["pid"], run.hung["slowdown"]) == ("h3", run.rank.pid, None)
    assert re.search(rf"process {run.rank.pid} \(python\S*\) on h3, which is stopped", run.text)
    assert "\x1b" not in run.text
    assert re.search(r'mlcc_job_lost_ratio\{cause="hang",.*host="h3".*\} 1.0', run.metrics)
    assert "mlcc_job_slowdown_ratio{" not in run.metrics


def test_the_status_can_be_limited_to_a_host(run):
    assert [host["name"] for host in run.of_host["hosts"]] == ["h2"]
    assert [link["name"] for link in run.of_host["links"]] in ([], ["host/h2/down", "host/h2/up"])
    assert "knows no host 'h22'; did you mean 'h2'?" in mlcc(run, "status", "--host=h22")


def test_a_browser_shows_the_jobs_pace_findings_and_hosts(run):
    view = re.search(r'(?s)<main id="job">.*?</main>', run.page)[0]
    assert html.escape(NAME) in view and "<b>" not in run.page
    assert re.search(r'<path d="M\d', view)
    assert {"loss", "hang"} <= set(re.findall(r">(\w+)</text>", view))
    assert re.findall(r"<td>(h\d)</td>", view) == JOB.hosts


def test_an_ended_job_is_remembered_across_a_restart(run):
    assert "--since finds ended ones" in mlcc(run, "why", NAME)
    (switch := run.daemons.pop("switch")).terminate()
    switch.wait()
    run.start_switch()
    [job] = why(run, NAME, "--since=1h")
    assert job["ended"] and job["slowdown"] > 1
    assert {"loss", "hang"} <= {finding["cause"] for finding in job["findings"]}
    assert all(finding["since"] <= finding["until"] for finding in job["findings"])
    assert why(run, "--since=2100-01-01") == []


@pytest.mark.slow
def test_switches_that_share_a_job_judge_it_on_all_of_its_hosts():
    with shared.three_switches(is_split=True) as testbed:
        shared.start_pair(testbed)
        eventually(lambda: sum(bool(job["slowdown"]) for job in why(testbed)) == 2, 40)
        (rank := rank_on(testbed, "h2", "a")).send_signal(signal.SIGSTOP)
        [finding] = await_finding(testbed, "hang")["findings"]
        assert (finding["host"], finding["pid"]) == ("h2", rank.pid)
        rank.send_signal(signal.SIGCONT)
        done = len(pairs.iteration_ends(testbed, "a"))
        eventually(lambda: len(pairs.iteration_ends(testbed, "a")) > done + 2)
