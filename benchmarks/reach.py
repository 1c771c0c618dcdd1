"""`pair` under Slurm and Kubernetes, and what finding and leaving jobs takes.

It needs root, and what `make test-cluster` builds and fetches. It uses those tests' clusters.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

from parts import run_parts

from mlcc_lab.testbed import Testbed, address_of

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import kubernetes
import pairs
import pods
import slurm
from rig import eventually
from watching import on, start_sending

SETTLE_S, COUNT_S = 8.0, 8.0
PROCESSES, PODS, CONNECT_PAIRS = 5000, 200, 15

ACCEPTOR = """
import socket
server = socket.create_server(("", 9100), backlog=4096)
while True:
    server.accept()[0].close()
"""
CONNECTOR = """
import socket, struct, sys, time
start = time.monotonic()
for _ in range(10_000):
    with socket.socket() as s:
        s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        s.connect((sys.argv[1], 9100))
        s.recv(1)
print(10_000 / (time.monotonic() - start))
"""


def period_s(testbed: Testbed, jobs: str = "ab") -> float:
    pairs.release(testbed, 2 * len(jobs), 90)
    since = time.monotonic() + SETTLE_S
    time.sleep(SETTLE_S + COUNT_S)
    ends = [[end for end in pairs.iteration_ends(testbed, job) if end > since] for job in jobs]
    return fmean((own[-1] - own[0]) / (len(own) - 1) for own in ends)


def alone_s(wiring: str | None) -> float:
    with pairs.two_hosts() as testbed:
        places = pods.pods_for_jobs(testbed, wiring) if wiring else {}
        for host in pairs.HOSTS:
            node, peer = places.get(("a", host), (None, None))
            pairs.start_rank(testbed, "a", host, node=node, peer=peer)
        return period_s(testbed, "a")


def under_slurm(steered: bool) -> float:
    with pairs.two_hosts() as testbed, slurm.slurm_cluster(testbed) as core:
        if steered:
            pairs.start_mlcc(testbed)
        for job in pairs.PORTS:
            slurm.submit(core, testbed, f"srun {slurm.rank_script(testbed, job)}")
        return period_s(testbed)


def under_kubernetes(vxlan: bool, steered: bool) -> float:
    with (
        pairs.two_hosts() as testbed,
        kubernetes.kubernetes_cluster(testbed, vxlan=vxlan) as (core, nodes),
    ):
        if steered:
            kubernetes.install_chart(testbed, core, nodes)
        kubernetes.start_pair(testbed, core)
        return period_s(testbed)


def slowdowns() -> Iterator[str]:
    cases: list[tuple[str, str | None, Callable[[bool], float]]] = [
        ("Slurm", None, under_slurm),
        ("Kubernetes, behind a bridge", "bridge", partial(under_kubernetes, False)),
        ("Kubernetes, behind VXLAN", "vxlan", partial(under_kubernetes, True)),
    ]
    for title, wiring, run in cases:
        alone = alone_s(wiring)
        yield f"{title}: plain {run(False) / alone:.2f}, MLCC {run(True) / alone:.2f}"


def arrival() -> Iterator[str]:
    alone = alone_s(None)
    with pairs.two_hosts() as testbed:
        testbed.start_switch()
        for job in pairs.PORTS:
            for host in pairs.HOSTS:
                pairs.start_rank(testbed, job, host)
        pairs.release(testbed)
        time.sleep(3)
        testbed.start_agents(pairs.HOSTS)
        ready = time.monotonic()
        time.sleep(SETTLE_S)
        ends = [end for end in pairs.iteration_ends(testbed, "a") if end > ready]
        listed = " ".join(f"{(b - a) / alone:.2f}" for a, b in pairwise(ends))
        yield f"Slowdown of each iteration that begins after the agents are ready: {listed}"
        start = time.monotonic()
        testbed.daemons["h1"].terminate()
        eventually(lambda: set(pairs.controls(testbed, "h1", pairs.PORTS["a"])) == {"cubic"})
        back_s = time.monotonic() - start
        testbed.daemons["h1"].wait()
        ended_s = time.monotonic() - start
        yield f"On a stop, sockets are back in {back_s:.2f} s, and it ends in {ended_s:.2f} s"


def connects() -> Iterator[str]:
    def rate(with_agent: bool) -> float:
        if with_agent:
            testbed.start_agents(["h1"])
        measured = on(testbed, "h1", sys.executable, "-c", CONNECTOR, address_of("h2"))
        if with_agent:
            testbed.daemons["h1"].terminate()
            testbed.daemons["h1"].wait()
        return float(measured)

    with pairs.two_hosts() as testbed:
        os.sched_setaffinity(0, {0})  # which core wakes the acceptor would count for more
        testbed.start_switch()
        testbed.popen("h2", [sys.executable, "-c", ACCEPTOR])
        runs = [{way: rate(way) for way in (i % 2 == 0, i % 2 == 1)} for i in range(CONNECT_PAIRS)]
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    yield f"Connects with an agent over without: {median(r[True] / r[False] for r in runs):.3f}"


def crowd() -> Iterator[str]:
    sleepers = f"for i in $(seq {PROCESSES // PODS}); do sleep 600 & done; echo; wait"
    with pairs.two_hosts() as testbed:
        pods.route_pods(testbed)
        for number in range(PODS):
            node, _ = pods.add_pod(testbed, "h1", number)
            shell = testbed.popen(node, ["sh", "-c", sleepers], stdout=subprocess.PIPE)
            assert shell.stdout
            shell.stdout.readline()
        pairs.start_mlcc(testbed)
        start_sending(testbed, None, "h2", address_of("h2"), 9000)
        times_s = []
        for port in range(9001, 9006):
            time.sleep(1)
            start = time.monotonic()
            start_sending(testbed, f"job{port}", "h2", address_of("h2"), port, source=node)
            eventually(lambda name=f"'job{port}' sends": name in testbed.log("h1"))
            times_s.append(time.monotonic() - start)
    yield f"Found beside {PROCESSES} processes and {PODS} pods: within {max(times_s):.2f} s"


if __name__ == "__main__":
    run_parts(__doc__, slowdowns, arrival, connects, crowd)
