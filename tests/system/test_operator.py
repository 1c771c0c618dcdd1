"""One real run with a wrong rate and then a stranger, as each of the operator's tools shows it."""

import html
import json
import re
import subprocess
import sys
import time
import urllib.parse
from contextlib import ExitStack
from pathlib import Path

import pytest
from commands import MLCC
from rig import eventually
from watching import on, playing, start_sending, status

from mlcc_lab.testbed import SWITCH, address_of, owned_testbed
from mlcc_workloads.scenarios import JobSpec, Network

pytestmark = pytest.mark.kernel

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"
NAME = "<img src=x onerror=alert(1)>"
SHAPE = {"pattern": "ring", "hosts": ["h1", "h2"], "compute": "170ms", "size": "7MB", "sockets": 3}
SCRAPING = f"""
global: {{scrape_interval: 500ms, evaluation_interval: 500ms}}
rule_files: [{MONITORING / "alerts.yaml"}]
scrape_configs:
  - {{job_name: mlcc, static_configs: [{{targets: [127.0.0.1:7413, 10.78.1.2:7412]}}]}}
"""
GET = """
import sys, urllib.request as u
for url in sys.argv[1:]:
    print(u.build_opener(u.ProxyHandler({})).open(url).read().decode())
"""


def savings(testbed):
    return json.loads(on(testbed, "core", *MLCC, "savings", "--switch", SWITCH, "--json"))


def prometheus(testbed, *paths):
    urls = [f"http://127.0.0.1:9090/api/v1/{path}" for path in paths]
    return [
        json.loads(line)["data"]
        for line in on(testbed, "core", sys.executable, "-c", GET, *urls).splitlines()
    ]


def results(testbed, queries):
    paths = [f"query?{urllib.parse.urlencode({'query': query})}" for query in queries]
    return {q: data["result"] for q, data in zip(queries, prometheus(testbed, *paths), strict=True)}


@pytest.fixture(scope="module")
def testbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "settings.yaml").write_text(SCRAPING)
    with owned_testbed() as testbed, ExitStack() as stack:
        testbed.build(
            Network(hosts=2, link="400Mbit"), "cubic", told=Network(hosts=2, link="40Mbit")
        )
        testbed.start_switch("--metrics=127.0.0.1:7413", "--page=127.0.0.1:7414")
        testbed.start_agents(["h1", "h2"], "--metrics=0.0.0.0:7412")
        flags = [f"--config.file={folder}/settings.yaml", f"--storage.tsdb.path={folder}"]
        server = testbed.popen("core", ["prometheus", *flags], stderr=subprocess.DEVNULL)
        stack.callback(server.wait)
        stack.callback(server.kill)
        stack.enter_context(playing(testbed, [JobSpec(name=name, **SHAPE) for name in (NAME, "b")]))
        eventually(lambda: savings(testbed)["total"]["verdict"] != "NOT_KNOWN_YET", within_s=40)
        eventually(lambda: ["or more" in w for w in status(testbed)["warnings"]] == [False] * 4, 40)
        testbed.before = status(testbed)
        start_sending(testbed, None, "h2", address_of("h2"), 9000)
        eventually(lambda: len(status(testbed)["unsteered"]) >= 2)
        yield testbed


def test_the_status_has_the_measured_rate(testbed):
    assert [link["rate"] for link in testbed.before["links"]] == pytest.approx([50e6] * 4, rel=0.15)
    assert re.fullmatch(
        r"link host/h1/down is measured at [34]\d\d Mbit/s.*40 Mbit/s given.*",
        testbed.before["warnings"][0],
    )
    assert testbed.before["unsteered"] == []


def test_the_status_and_the_doctor_name_the_stranger(testbed):
    sender = next(s for s in status(testbed)["unsteered"] if s["pid"] and not s["incoming"])
    assert (sender["host"], sender["nic"], sender["peer"]) == ("h1", "eth0", "10.77.2.2")
    assert "mlcc run --job" in sender["remedy"]
    doctor = on(testbed, "h1", *MLCC, "doctor")
    assert re.search(rf"process {sender['pid']}\) sends .* on eth0: nothing names its job", doctor)


def test_a_job_is_placed_by_the_running_jobs_forecasts(testbed):
    def place(*flags):
        command = ["place", "--switch", SWITCH, "--count=2", "--free=h[1-2]", "--json", *flags]
        return on(testbed, "core", *MLCC, *command)

    advice = json.loads(place("--like=b"))
    assert (advice["hosts"], advice["slowdown"] > 1.1) == (["h1", "h2"], True)
    assert "no job 'c' has shown a period" in place("--like=c")


def test_a_browser_shows_the_page_and_names_stay_text(testbed, tmp_path):
    flags = ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking"]
    flags += [f"--user-data-dir={tmp_path}", "--virtual-time-budget=900", "--dump-dom"]
    page = on(testbed, "core", "chromium", *flags, "http://127.0.0.1:7414/")
    assert f"<td>{html.escape(NAME)}</td>" in page
    assert "<img" not in page
    assert page.count("<rect") >= 8
    for words in (
        "2 of 2 hosts",
        "Mbit/s given",
        "nothing names its job",
        "host/h2/up",
        "GPU-hours used",
    ):
        assert words in page


def test_every_rule_and_every_panel_finds_its_figures_in_prometheus(testbed):
    subprocess.run(["promtool", "check", "rules", MONITORING / "alerts.yaml"], check=True)
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    [groups] = prometheus(testbed, "rules")
    rules = groups["groups"][0]["rules"]
    # A rule that is silent gives nothing, so it is its metrics that must be there.
    queries += {name for rule in rules for name in re.findall(r"mlcc_\w+", rule["query"])}
    queries.remove("mlcc_job_lost_ratio")  # it takes a finding, which test_why.py stages
    queries = [f"last_over_time(({query})[1m:500ms])" for query in queries]
    eventually(lambda: all(results(testbed, queries).values()))
    assert {rule["health"] for rule in rules} == {"ok"}
    ringing = results(testbed, [rule["query"] for rule in rules])
    names = {rule["name"] for rule in rules if ringing[rule["query"]]}
    assert names - {"MlccJobSlow"} == {"MlccLinkRateWrong", "MlccUnsteeredTraffic", "MlccWarnings"}


def test_savings_survive_a_restart(testbed):
    start, before = time.monotonic(), savings(testbed)
    (switch := testbed.daemons.pop("switch")).kill()
    switch.wait()
    testbed.start_switch()
    after = savings(testbed)
    assert {job["name"] for job in after["jobs"]} == {NAME, "b"}
    assert after["since"] == pytest.approx(before["since"], abs=1)
    grown_s = (after["total"]["usedGpuHours"] - before["total"]["usedGpuHours"]) * 3600 / 4
    assert 0 <= grown_s <= time.monotonic() - start + 1  # of two jobs on two hosts
