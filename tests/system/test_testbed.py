import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from commands import MLCC, complaint, mlcc, output, result
from rig import eventually
from standing import standing, start_on

pytestmark = pytest.mark.kernel

QUICK = """
network = {hosts = 2, link = "400Mbit"}
job = [
    {name = "<a>", pattern = "ring", hosts = ["h1", "h2"], compute = "60ms", size = "2MB"},
    {name = "$b$", pattern = "ps", hosts = ["h2"], server = "h1", compute = "60ms", size = "2MB"},
]
"""

CONTROL_OF_A_CONNECTION = """
import socket, sys
server = socket.create_server((sys.argv[1], 0))
peer = socket.socket()
peer.setblocking(False)
peer.connect_ex(("10.77.2.2", 9))
print(socket.gethostname(), peer.getsockopt(6, socket.TCP_CONGESTION, 16).strip(b"\\0").decode())
sys.exit(3)
"""


def traces():
    """All that a testbed could leave or change on this machine."""
    ipv4 = Path("/proc/sys/net/ipv4")
    daemons = [
        p.pid for p in psutil.process_iter(["cmdline"]) if "mlcc" in (p.info["cmdline"] or ())
    ]
    return (
        sorted(Path("/run/netns").glob("*")),
        sorted(Path("/run/mlcc").rglob("*")),
        daemons,
        (ipv4 / "tcp_congestion_control").read_text(),
        (ipv4 / "tcp_available_congestion_control").read_text(),
        subprocess.check_output("ip -br link; ip route; tc qdisc", shell=True),
    )


@pytest.fixture(autouse=True)
def leaves_nothing():
    before = traces()
    yield
    eventually(lambda: traces() == before)


def test_bench_gives_a_result_and_a_picture(tmp_path):
    (scenario := tmp_path / "quick.toml").write_text(QUICK)
    flags = [
        "--algorithms",
        "cubic,slots --slot 20ms,mlcc",
        "--iterations",
        10,
        "--picture",
        tmp_path / "p.png",
    ]
    bench = result("bench", scenario, *flags)
    assert (bench["version"], bench["scenario"], bench["simulated"]) == (1, "quick", False)
    assert [run["algorithm"] for run in bench["runs"]] == ["cubic", "slots --slot 20ms", "mlcc"]
    for run in bench["runs"]:
        assert min(len(job["iterations_s"]) for job in run["jobs"]) == 10
        assert run["jobs"][0]["rtt_s"] > 0
        assert sum(run["timelines"][0]["jobs"]["<a>"]) > 0
        # No exchange can be quicker than its link, which passes a first burst of 140 KB at once.
        assert run["jobs"][0]["alone_s"] > 0.06 + 1.8e6 / 50e6
        assert run["jobs"][1]["alone_s"] > 0.06 + 3.6e6 / 50e6
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_repeats_give_every_algorithm_the_same_starts(tmp_path):
    uneven = QUICK.replace('"ring"', '"all-to-all", imbalance = 0.5')
    (scenario := tmp_path / "quick.toml").write_text(uneven)
    flags = ["--algorithms", "cubic,reno", "--repeats", 2, "--warm-up", "1s"]
    table = output("bench", scenario, *flags, "--save", tmp_path / "r.json")
    bench = json.loads((tmp_path / "r.json").read_text())
    runs, (cubic, reno) = bench["runs"], bench["summary"]
    assert [run["algorithm"] for run in runs] == ["cubic", "reno", "reno", "cubic"]
    starts = [[job["start_s"] for job in run["jobs"]] for run in runs]
    assert starts[0] == starts[1] != starts[2] == starts[3]
    assert len({run["jobs"][0]["alone_s"] for run in runs}) == 1
    for job in (job for run in runs for job in run["jobs"]):
        assert job["start_s"] + sum(job["iterations_s"][: job["counted"][0]]) > 0.999
    gap = reno["mean_slowdown"]["mean"] - cubic["mean_slowdown"]["mean"]
    assert reno["difference"]["mean"] == pytest.approx(gap, abs=0.0002)
    assert f"{reno['difference']['mean']:+.3f}" in table


STOLEN_AT_FIRST = """
import itertools, runpy, psutil
real, calls = psutil.cpu_times, itertools.count()
psutil.cpu_times = lambda: real()._replace(steal=1e6 if next(calls) else 0)
runpy.run_module("mlcc", run_name="__main__")
"""


def test_cpu_stolen_from_a_job_alone_marks_every_run(tmp_path):
    (scenario := tmp_path / "quick.toml").write_text(QUICK)
    flags = ["--algorithms", "cubic", "--iterations", "6", "--json"]
    command = [sys.executable, "-c", STOLEN_AT_FIRST, "bench", scenario, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "of the CPU during job '<a>' alone" in done.stderr
    assert json.loads(done.stdout)["runs"][0]["cpu_stolen"] > 0.9


def test_baselines_run_through_loss_and_beside_cross_traffic(tmp_path):
    network = '"400Mbit", loss = 0.02, buffer = "300KB"'
    text = QUICK.replace('"400Mbit"', network).replace('name = "$b$"', 'name = "b", cross = true')
    (scenario := tmp_path / "lossy.toml").write_text(text)
    algorithms = "ccp-cubic,ccp-bbr,mltcp --slope 2,deepcc"
    for run in result("bench", scenario, "--algorithms", algorithms, "--iterations", 5)["runs"]:
        [job], [cross] = run["jobs"], run["cross"]
        assert job["retransmissions"] > 0
        assert 0 < cross["bytes_per_s"] < 50e6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "crash"])
def test_an_interrupted_bench_leaves_nothing(number, tmp_path):
    (scenario := tmp_path / "quick.toml").write_text(QUICK)
    command = [*MLCC, "bench", scenario, "--algorithms", "mlcc", "--iterations", "9999"]

    def as_on_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=as_on_a_terminal) as bench:
        log = Path(f"/run/mlcc/testbeds/{bench.pid:x}/h1.log")
        eventually(lambda: log.exists() and "sends to" in log.read_text(), within_s=60)
        bench.send_signal(number)
        assert b"Traceback" not in bench.communicate()[1]
    assert bench.returncode == (130 if number == signal.SIGINT else -9)


@pytest.mark.parametrize(
    ("algorithm", "control"), [("reno", "reno"), ("mlcc", "cubic"), ("ccp-reno", "ml_up_h1")]
)
def test_commands_run_on_a_host_under_the_algorithm(algorithm, control):
    with standing(algorithm):
        address = output("testbed", "address", "h1").strip()
        done = mlcc(
            "testbed", "exec", "h1", "--", sys.executable, "-c", CONTROL_OF_A_CONNECTION, address
        )
        assert (done.stdout, done.returncode) == (f"h1 {control}\n", 3)
        assert "up already" in complaint("testbed", "up", "pair")
        assert "unknown host 'h9'" in complaint("testbed", "address", "h9")
        straggler = start_on("h2", "sh", "-c", "echo; exec sleep 1000")
        straggler.stdout.readline()
    straggler.communicate(timeout=5)
    assert "no testbed is up" in complaint("testbed", "address", "h1")


def test_doctor_finds_a_datapath_and_no_fault_on_a_host_that_has_no_agent_yet():
    lines = output("doctor").splitlines()
    assert "yes  eBPF datapath" in lines and not [line for line in lines if line.startswith("no ")]
    assert lines[-1].startswith("This host can steer TCP")
