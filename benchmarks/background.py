"""A real training job across an uplink, beside an endless transfer with a store. It needs root.

h1: the job      h2, h3: a neighbour  --- uplink ---  h4: the job      h6: the store, no agent
"""

import argparse
import json
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import fmean, quantiles
from typing import NamedTuple

from mlcc.model import NAME_VARIABLE, PAYLOAD
from mlcc_lab.results import describe_commit
from mlcc_lab.results.files import WARM_UP
from mlcc_lab.testbed import FIRST_PORT, Testbed, address_of, owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, Network

STORE, SOCKETS = "h6", 4
WINDOW, BASELINE = 20, 10
"""Iterations: of which the worst mean is given, and of the runs alone and under Cubic."""

JOBS = {
    "ddp": ("1Gbit", {"template": "ddp", "compute": "230ms", "size": "20MB"}),
    "fsdp": ("1Gbit", {"template": "fsdp", "compute": "350ms", "size": "22MB"}),
    "slow-fsdp": ("200Mbit", {"template": "fsdp", "compute": "350ms", "size": "4.4MB"}),
}
NEIGHBOUR = {"pattern": "ring", "hosts": ["h2", "h3"], "compute": "400ms", "size": "1MB"}


class Transfer(NamedTuple):
    title: str
    host: str
    job: str
    """Empty for a program of no job, under `mlcc run --background`."""
    is_download: bool = False


TRANSFERS = {
    "own": Transfer("its own checkpoint", "h1", "a"),
    "neighbour": Transfer("a neighbour's checkpoint", "h2", "neighbour"),
    "download": Transfer("a neighbour's download", "h2", "neighbour", is_download=True),
    "program": Transfer("a background program's download", "h2", "", is_download=True),
}


class Outcome(NamedTuple):
    iterations_s: list[float]
    idle_used: float
    log: str


def counted_bytes(testbed: Testbed, transfer: Transfer) -> tuple[int, int, float]:
    """Of the uplink in the transfer's direction, of the transfer, and the time."""

    def read(node: str, device: str, way: str) -> int:
        command = ["ip", "-n", testbed.namespace(node), "-s", "-j", "link", "show", device]
        return int(json.loads(subprocess.check_output(command))[0]["stats64"][way]["bytes"])

    ways = ("rx", "rx") if transfer.is_download else ("tx", "tx")
    return read("r1", "uplink", ways[0]), read("r2", f"to-{STORE}", ways[1]), time.monotonic()


@contextmanager
def transferring(testbed: Testbed, transfer: Transfer) -> Iterator[None]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    testbed.popen(STORE, ["iperf3", "--server"], **quiet)
    time.sleep(0.3)
    command = [
        "iperf3",
        "-c",
        address_of(STORE),
        "-t0",
        f"-P{SOCKETS}",
        *["-R"] * transfer.is_download,
    ]
    if not transfer.job:
        command = [sys.executable, "-m", "mlcc", "run", "--background", "--", *command]
    testbed.popen(transfer.host, command, env=os.environ | {NAME_VARIABLE: transfer.job}, **quiet)
    stop, neighbour = threading.Event(), JobSpec.model_validate({"name": "neighbour", **NEIGHBOUR})
    with ThreadPoolExecutor() as pool:
        pool.submit(replay, testbed, [neighbour], 10**9, stop=stop, first_port=FIRST_PORT + 100)
        try:
            yield
        finally:
            stop.set()


def play(job: str, algorithm: str, transfer: Transfer | None, seconds: float = math.inf) -> Outcome:
    rate, keys = JOBS[job]
    network = Network.model_validate({"hosts": 6, "racks": 2, "link": rate, "uplink": rate})
    spec = JobSpec.model_validate({"name": "a", "hosts": ["h1", "h4"], "jitter": 0.01, **keys})
    iterations = BASELINE if seconds == math.inf else 10**9
    counts: list[tuple[int, int, float]] = []
    with owned_testbed() as testbed:
        testbed.build(network, algorithm)
        if transfer is None:
            [times], _ = replay(testbed, [spec], iterations)
            return Outcome(times.iterations_s[WARM_UP:], 0.0, "")

        def count(done: float) -> None:
            if not counts or done >= 1:
                counts.append(counted_bytes(testbed, transfer))

        if agent := testbed.daemons.pop(STORE, None):
            agent.terminate()
            agent.wait()
        with transferring(testbed, transfer):
            [times], _ = replay(testbed, [spec], iterations, count, duration_s=seconds)
        log = testbed.log("switch") if agent else ""
    total, own, span_s = (last - first for first, last in zip(counts[0], counts[-1], strict=True))
    idle = network.link * PAYLOAD * span_s - (total - own)
    return Outcome(times.iterations_s[WARM_UP:], own / idle, log)


def main(cases: list[str], seconds: float) -> None:
    print("| Job | Beside | Cubic | MLCC | Its worst 20 iterations | p99, over Cubic's |", end="")
    print(" The transfer's share of the idle time | Rate warnings |\n" + "|---" * 8 + "|")
    alone_s: dict[str, float] = {}
    for job, _, name in (case.partition(":") for case in cases):
        alone_s[job] = alone_s.get(job) or fmean(play(job, "cubic", None).iterations_s)
        theirs = play(job, "cubic", TRANSFERS[name]).iterations_s
        ours, idle_used, log = play(job, "mlcc", TRANSFERS[name], seconds)
        worst_s = max(fmean(ours[i : i + WINDOW]) for i in range(max(len(ours) - WINDOW, 1)))
        cells = [f"{s / alone_s[job]:.2f}" for s in (fmean(theirs), fmean(ours), worst_s)]
        p99s = [quantiles(own, n=100, method="inclusive")[-1] for own in (ours, theirs)]
        cells += [
            f"{p99s[0] / p99s[1]:.2f}",
            f"{idle_used:.0%}",
            str(log.count(" is measured at ")),
        ]
        print(
            f"| `{job}` | {TRANSFERS[name].title.capitalize()} | {' | '.join(cells)} |", flush=True
        )
    print(f"Measured for {seconds:g} s each on `{describe_commit()}`.")


if __name__ == "__main__":
    every = [f"{job}:{name}" for job in JOBS for name in TRANSFERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=every, nargs="+", default=every)
    parser.add_argument("--seconds", type=float, default=300)
    args = parser.parse_args()
    main(args.only, args.seconds)
