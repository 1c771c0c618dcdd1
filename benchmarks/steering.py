"""MLCC beside idle neighbours and uploads, what it knows, and what that costs. It needs root."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from statistics import fmean
from typing import Any

import psutil
from asking import start_command

from mlcc_lab.results import describe_commit, summarise_run, watch_steal
from mlcc_lab.testbed import Testbed, address_of, owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, Network, Scenario, find_scenario, load_scenario

SHAPES = {"fast": 70, "faster": 230, "sharded": 10, "experts": 16, "buckets": 16}

SINK = """
import socket, sys
connection = socket.create_server(("", int(sys.argv[1]))).accept()[0]
while connection.recv(1 << 20, socket.MSG_TRUNC): pass
"""
SOURCE = """
import socket, sys, time
while (connection := socket.socket()).connect_ex((sys.argv[1], int(sys.argv[2]))): time.sleep(0.05)
for _ in range(int(sys.argv[3])): connection.sendall(bytes(1 << 20))
time.sleep(3600)
"""


def send(testbed: Testbed, job: str, hosts: tuple[str, str], port: int, megabytes: int) -> None:
    """The connection stays open afterwards."""
    testbed.popen(hosts[1], [sys.executable, "-c", SINK, str(port)])
    command = [sys.executable, "-c", SOURCE, address_of(hosts[1]), str(port), str(megabytes)]
    testbed.popen(hosts[0], command, env=os.environ | {"MLCC_JOB": job})


def periods_s(
    network: Network,
    jobs: list[JobSpec],
    algorithm: str,
    iterations: int,
    start: Callable[[Testbed], object] = lambda testbed: None,
    near_the_end: Callable[[Testbed], object] = lambda testbed: None,
) -> list[float]:
    with owned_testbed() as testbed:
        testbed.build(network, algorithm)
        start(testbed)
        pending = [near_the_end]

        def on_progress(done: float) -> None:
            if done >= 0.85 and pending:
                pending.pop()(testbed)

        times, _ = replay(testbed, jobs, iterations, on_progress)
    return [job.slowdown for job in summarise_run("", times, {j.name: 1 for j in jobs}).jobs]


def scenario(name: str) -> Scenario:
    return load_scenario(find_scenario(name))


def idle() -> None:
    def neighbour(testbed: Testbed) -> None:
        for port, hosts in enumerate([("h1", "h2"), ("h2", "h1")], start=9000):
            send(testbed, "idle", hosts, port, 5)

    print("| Beside an idle neighbour | Time, over that alone under Cubic |\n|---|---|")
    for name in ("fsdp-pair", "moe-pair"):
        network, jobs = (both := scenario(name)).network, both.jobs[:1]
        [alone_s], [beside_s] = (
            periods_s(network, jobs, a, 12, neighbour) for a in ("cubic", "mlcc")
        )
        print(f"| One job of `{name}` | {beside_s / alone_s:.3f} |", flush=True)


def uploads() -> None:
    def upload(testbed: Testbed) -> None:
        for port, job in enumerate("ab", start=9000):
            send(testbed, job, ("h1", "h3"), port, 10**6)

    jobs, network = (pair := scenario("pair")).jobs, pair.network.model_copy(update={"hosts": 3})
    [alone_s] = periods_s(network, jobs[:1], "cubic", 8)
    print("| `pair`, with an endless upload in each job | Slowdown |\n|---|---|")
    for name in ("cubic", "mlcc"):
        print(f"| `{name}` | {fmean(periods_s(network, jobs, name, 24, upload)) / alone_s:.2f} |")


def status() -> None:
    print("| Shape | Period in `status`, over the real one | Slowdown in `status` | Real |")
    print("|---|---|---|---|")
    asked: list[subprocess.Popen[Any]] = []

    def ask(testbed: Testbed) -> None:
        asked.append(start_command(testbed, "status", "--json"))

    for name, count in SHAPES.items():
        network, jobs = (both := scenario(name)).network, both.jobs
        [alone_s] = periods_s(network, jobs[:1], "cubic", count if jobs[0].spread else count // 2)
        real_s = periods_s(network, jobs, "mlcc", count, near_the_end=ask)[0]
        seen = json.loads(asked.pop().communicate()[0])["jobs"][0]
        figures = f"{seen['period'] / real_s:.3f} | {seen['slowdown']:.2f}"
        figures = figures if seen["period"] else "unknown | unknown"
        print(f"| `{name}` | {figures} | {real_s / alone_s:.2f} |", flush=True)


def cpu() -> None:
    shape = {"pattern": "ring", "hosts": ["h1", "h2"], "steps": [["6ms", "600KB"]], "sockets": 16}
    jobs = [JobSpec.model_validate({"name": name, **shape}) for name in "ab"]
    agents: list[psutil.Process] = []

    def start(testbed: Testbed) -> None:
        agents.append(psutil.Process(testbed.daemons["h1"].pid))
        agents[0].cpu_percent()

    def report(testbed: Testbed) -> None:
        print(f"With 64 sockets and bursts of 5 ms, an agent takes {agents[0].cpu_percent()}%")

    periods_s(scenario("pair").network, jobs, "mlcc", 1500, start, report)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cpu, uploads, status, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    stolen = watch_steal()
    for part in parser.parse_args().parts:
        parts[part]()
        print()
    print(f"Measured on `{describe_commit()}`.")
    stolen("the benchmark")
