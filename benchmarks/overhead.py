"""What the datapath and its agent cost beside the kernel's Cubic. It needs root and iperf3.

The flows belong to a job, so the agent follows them and talks to a switch.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from statistics import median
from typing import NamedTuple

import psutil

from mlcc_lab import _network, _testbed
from mlcc_lab._machine import watch_steal
from mlcc_lab._testbed import Testbed
from mlcc_workloads._scenario import Network

SECONDS = 2
REPEATS = 15
"""Single runs on an unshaped link differ by 20%, so there are many short ones."""
IDLE_S = 20


class Sample(NamedTuple):
    gbit_per_s: float
    cores: float
    """Of the whole machine: both ends, the router between them, the agents and the switch."""


def transfer(testbed: Testbed, *flags: str) -> Sample:
    quiet = {"stdout": subprocess.PIPE, "env": os.environ | {"MLCC_JOB": "bulk"}}
    server = testbed.popen("h2", ["iperf3", "--server", "--one-off", "--forceflush"], **quiet)
    assert server.stdout
    server.stdout.readline()
    command = ["iperf3", "--client", _network.address("h2"), "--json", f"--time={SECONDS + 1}"]
    client = testbed.popen("h1", [*command, "--omit=1", *flags], **quiet)
    time.sleep(1.5)
    start, idle_s = time.monotonic(), psutil.cpu_times().idle
    time.sleep(SECONDS)
    idle_cores = (psutil.cpu_times().idle - idle_s) / (time.monotonic() - start)
    report = json.loads(client.communicate()[0])
    server.communicate()
    rate = report["end"]["sum_received"]["bits_per_second"]
    return Sample(rate / 1e9, (psutil.cpu_count() or 1) - idle_cores)


def compare(title: str, link: str | None, repeats: int, *flags: str) -> None:
    samples: dict[str, list[Sample]] = {"cubic": [], "mlcc": []}
    for repeat in range(repeats):
        for algorithm in sorted(samples, reverse=bool(repeat % 2)):
            with _testbed.owned() as testbed:
                network = Network.model_validate({"hosts": 2, "link": link or "100Gbit"})
                testbed.build(network, algorithm, shaped=bool(link))
                samples[algorithm].append(transfer(testbed, *flags))
    cubic, mlcc = (Sample(*map(median, zip(*own, strict=True))) for own in samples.values())
    for unit, theirs, ours in zip(["Gbit/s", "cores"], cubic, mlcc, strict=True):
        print(f"| {title}, {unit} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |", flush=True)


def idle() -> None:
    with _testbed.owned() as testbed:
        testbed.build(Network.model_validate({"hosts": 2, "link": "1Gbit"}), "mlcc")
        agent = psutil.Process(testbed.daemons["h1"].pid)
        agent.cpu_percent()
        time.sleep(IDLE_S)
        print(
            f"Idle agent: {agent.cpu_percent()}% of a core, {agent.memory_info().rss / 1e6:.0f} MB"
        )


def main() -> None:
    if not shutil.which("iperf3"):
        sys.exit("this needs iperf3; install it")
    stolen = watch_steal()
    print("| Case | Cubic | MLCC | Ratio |\n|---|---|---|---|")
    compare("Unshaped, 1 flow", None, REPEATS)
    compare("Unshaped, 64 flows", None, REPEATS // 3, "--parallel=64")
    compare("2 Gbit/s, 1 flow", "2Gbit", REPEATS // 3)
    idle()
    stolen("the benchmark")


if __name__ == "__main__":
    main()
