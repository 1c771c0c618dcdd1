"""The verbs library's cost, and RDMA jobs on Soft-RoCE guests. It needs root."""

import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any

from parts import run_parts

from mlcc_lab.testbed import owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, find_scenario, load_scenario

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from roce import PERFTEST, roce_cluster
from roce_jobs import periods
from verbs_programs import build_posting, post_once, posting, said
from watching import on

PAIRS = [("nccl", "nccl"), ("mpi", "mpi"), ("verbs", "tcp")]
WINDOW = {"skipped": 8, "counted": 8}
"""Without the first iterations, in which the switch times the jobs unsteered."""


def passing() -> Iterator[str]:
    """On this machine itself, with a device that does nothing."""
    with tempfile.TemporaryDirectory() as folder:
        program = build_posting(Path(folder))
        for calls, size in product(["classic", "extended"], [64, 1 << 20]):
            arguments = program, calls, size, 1 << 20
            with posting(*arguments, preload="") as bare, posting(*arguments) as shimmed:
                assert said(shimmed)["is_wrapped"] > said(bare)["is_wrapped"]
                runs = [(post_once(bare), post_once(shimmed)) for _ in range(9)]
            post, poll = (
                median(b[key] - a[key] for a, b in runs) for key in ("post_ns", "poll_ns")
            )
            yield f"{calls}, {size} bytes: {post:.0f} ns more a post, and {poll:.0f} a completion"


def link() -> Iterator[str]:
    with roce_cluster() as cluster:
        shaped = _bandwidth(cluster, 40)
    with roce_cluster(shaped=False) as cluster:
        unshaped = _bandwidth(cluster, 800)
    yield f"ib_write_bw gets {shaped:.2f} MB/s each way, and unshaped {unshaped:.2f}"


def alone() -> Iterator[str]:
    with roce_cluster() as cluster:
        bare = {kind: periods(cluster, kind, shim=False)[0] for kind in ("nccl", "mpi")}
        cluster.start_switch()
        cluster.start_agents()
        for kind, bare_s in bare.items():
            yield f"{kind} alone under MLCC: {periods(cluster, kind)[0] / bare_s:.3f}"


def plain() -> Iterator[str]:
    return _pairs(is_steered=False)


def steered() -> Iterator[str]:
    return _pairs(is_steered=True)


def paths() -> Iterator[str]:
    """Guests boot slowly, so one testbed gets each seed in turn."""
    scenario = load_scenario(find_scenario("rdma-paths"))

    def period_s(jobs: list[JobSpec], seed: int) -> float:
        for rack in scenario.network.hosts_by_rack():
            on(
                testbed,
                rack,
                "sh",
                "-c",
                f"echo {seed} >/proc/sys/net/ipv4/fib_multipath_hash_seed",
            )
        return max(fmean(job.iterations_s[2:]) for job in replay(testbed, jobs, 6)[0])

    with owned_testbed() as testbed:
        testbed.build(scenario.network, None)
        alone_s = period_s(scenario.jobs[:1], 1)
        hashed = {seed: period_s(scenario.jobs, seed) / alone_s for seed in range(1, 6)}
        testbed.start_switch()
        testbed.start_agents(testbed.hosts)
        testbed.await_switch(testbed.hosts)
        for seed, before in hashed.items():
            after = period_s(scenario.jobs, seed) / alone_s
            yield f"Seed {seed}, the slower job: {before:.2f} without MLCC, and {after:.2f} with it"


def _pairs(is_steered: bool) -> Iterator[str]:
    with roce_cluster() as cluster:
        kinds = dict.fromkeys(kind for pair in PAIRS for kind in pair)
        bare = {kind: periods(cluster, kind, shim=False, counted=3)[0] for kind in kinds}
        if is_steered:
            cluster.start_switch()
            cluster.start_agents()
        for pair in PAIRS:
            times = periods(cluster, *pair, shim=is_steered, **WINDOW)
            figures = (f"{s / bare[kind]:.2f}" for kind, s in zip(pair, times, strict=True))
            yield f"{' beside '.join(pair)}, steered {is_steered}: {' and '.join(figures)}"


def _bandwidth(cluster: Any, messages: int) -> float:
    command = ["ib_write_bw", *PERFTEST, "--bidirectional", "-n", messages]
    server, client = cluster.start_pair(*command)
    server.output()
    return float(client.output().splitlines()[-2].split()[3]) * 2**20 / 1e6 / 2


if __name__ == "__main__":
    run_parts(__doc__, passing, link, alone, plain, steered, paths)
