"""What it costs to watch a job, and to steer it. It needs root and iperf3.

With no agents the flows run the kernel's Cubic. To be steered, they meet a job that sends little.
"""

import json
import os
import random
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

import iperf
import psutil
from asking import start_command

from mlcc_lab.results import describe_commit, watch_steal
from mlcc_lab.testbed import Testbed, address_of, owned_testbed
from mlcc_workloads.scenarios import Network

PAIRS, WINDOW_S = int(os.environ.get("PAIRS", 16)), 0.5
"""An unshaped flow's rate drifts by 30% within seconds. So one flow runs throughout, and each pair
is a moment just before its agents stop and one just after."""
CPU_PAIRS, CPU_S = 3, 4
IDLE_S = 20

NAMES = "cubic", "mlcc"
Pair = dict[str, float]


def start_rival(testbed: Testbed) -> None:
    """Jobs whose weights differ are always steered."""
    testbed.popen("h2", ["iperf3", "--server", "--port=5202"], stdout=subprocess.DEVNULL)
    time.sleep(0.5)
    command = ["iperf3", "--client", address_of("h2"), "--port=5202", "--time=0", "--bitrate=10M"]
    named = os.environ | {"MLCC_JOB": "rival", "MLCC_WEIGHT": "2"}
    testbed.popen("h1", command, stdout=subprocess.DEVNULL, env=named)


def are_steered(testbed: Testbed) -> bool:
    jobs = json.loads(start_command(testbed, "status", "--json").communicate()[0])["jobs"]
    return [job["steering"] for job in jobs] == ["TURNS"] * 2


def throughputs(flows: int, link: str | None = None, steered: bool = False) -> Iterator[Pair]:
    def gbit_per_s() -> float:
        def sent() -> int:
            return int(counter.read_text())

        start, before = time.monotonic(), sent()
        time.sleep(WINDOW_S)
        return (sent() - before) * 8e-9 / (time.monotonic() - start)

    rng = random.Random(0)
    with iperf.serving("mlcc", link) as testbed:
        client = iperf.start(testbed, 3600, f"--parallel={flows}", "--affinity=0,1")
        counter = Path(f"/proc/{client.pid}/root/sys/class/net/eth0/statistics/tx_bytes")
        if steered:
            start_rival(testbed)
        for _ in range(PAIRS):
            if steered and not any(are_steered(testbed) for _ in range(60)):
                raise SystemExit("the jobs are not steered")
            time.sleep(rng.uniform(1, 4))  # so that it falls anywhere in the agents' rounds
            assert "job 'bulk' sends" in testbed.log("h1")
            watched = gbit_per_s()
            for agent in (agents := [testbed.daemons[host] for host in testbed.hosts]):
                agent.terminate()
            for agent in agents:
                agent.wait()
            time.sleep(0.1)
            yield {"mlcc": watched, "cubic": gbit_per_s()}
            testbed.start_agents(testbed.hosts)


def cores(algorithm: str) -> float:
    """Of the whole machine: both ends, the router between them, the agents and the switch."""
    with iperf.serving(algorithm, "2Gbit") as testbed:
        client = iperf.start(testbed, CPU_S + 1)
        time.sleep(1.5)
        start, idle_s = time.monotonic(), psutil.cpu_times().idle
        time.sleep(CPU_S)
        idle_cores = (psutil.cpu_times().idle - idle_s) / (time.monotonic() - start)
        client.communicate()
    return (psutil.cpu_count() or 1) - idle_cores


def compare(title: str, pairs: list[Pair]) -> None:
    figures = " | ".join(f"{median(pair[name] for pair in pairs):.2f}" for name in NAMES)
    low, middle, high = quantiles(pair["mlcc"] / pair["cubic"] for pair in pairs)
    print(f"| {title} | {figures} | {middle:.3f} ({low:.2f} to {high:.2f}) |", flush=True)


def idle() -> None:
    with owned_testbed() as testbed:
        testbed.build(Network.model_validate({"hosts": 2, "link": "1Gbit"}), "mlcc")
        agent = psutil.Process(testbed.daemons["h1"].pid)
        agent.cpu_percent()
        time.sleep(IDLE_S)
        print(
            f"Idle agent: {agent.cpu_percent()}% of a core, {agent.memory_info().rss / 1e6:.0f} MB"
        )


def main() -> None:
    stolen = watch_steal()
    print("| Case | Cubic | MLCC | Ratio, and its quartiles |\n|---|---|---|---|")
    compare("At 10 Gbit/s, 1 flow, Gbit/s", list(throughputs(1, "10Gbit")))
    compare("Unshaped, 1 flow, Gbit/s", list(throughputs(1)))
    compare("Unshaped, 64 flows, Gbit/s", list(throughputs(64)))
    compare("The same while steered, 1 flow", list(throughputs(1, steered=True)))
    compare("The same while steered, 64 flows", list(throughputs(64, steered=True)))
    orders = [NAMES[:: -1 if i % 2 else 1] for i in range(CPU_PAIRS)]
    compare("At 2 Gbit/s, cores", [{name: cores(name) for name in order} for order in orders])
    idle()
    print(f"Measured on `{describe_commit()}`.")
    stolen("the benchmark")


if __name__ == "__main__":
    main()
