"""Periodic jobs on the guests of roce.py. Each has a rank on both hosts."""

import json
import time
from contextlib import ExitStack, contextmanager
from itertools import count, pairwise
from statistics import fmean
from typing import NamedTuple

from rig import eventually
from roce import HOSTS
from verbs_programs import LIBRARY, RANKS

from mlcc_lab.testbed import address_of
from mlcc_lab.testbed.replayed_jobs import describe_rank
from mlcc_workloads.replay import REPLAYER, VERBS_REPLAYER
from mlcc_workloads.scenarios import JobSpec

MPI = {
    "plm_rsh_agent": RANKS / "rsh",
    "oob_tcp_if_include": "eth1",
    "if_base_do_not_resolve": 1,
    "pml": "ucx",
    "osc": "ucx",
    "btl": "self",
    "pml_ucx_tls": "any",
    "pml_ucx_devices": "any",
    "coll_libnbc_iallreduce_algorithm": "ring",
}
UCX = {
    "TLS": "rc_verbs,ud_verbs,self",
    "IB_GID_INDEX": 1,
    "UD_VERBS_ETH_DGID_CHECK": "n",  # Soft-RoCE's datagrams fail it
    "RNDV_THRESH": 65536,  # the protocol that real sizes would get
}

_ports = count(20000)


class Shape(NamedTuple):
    """By default, a job alone sends for 38% of its time."""

    compute_s: float = 1.7
    size: int = 10 << 17


USUAL = Shape()


class Job:
    def __init__(self, name, ranks):
        self.name, self.ranks = name, ranks

    def reports(self, rank):
        """One for each iteration so far. It fails if the rank has."""
        lines = rank.lines[:]
        assert rank.is_running and "failed" not in "".join(lines), "".join(lines[-20:])
        return [json.loads(line) for line in lines if '"end"' in line]

    @property
    def times(self):
        first, *_ = map(self.reports, self.ranks)
        return [b["end"] - a["end"] for a, b in pairwise(first)]

    def await_times(self, number):
        eventually(lambda: len(self.times) >= number, 30 + 6 * number)


def wrapper(name, shim=True, weight=1):
    """What `mlcc run` sets. Python is slow to start in a busy guest."""
    return ["env", f"MLCC_JOB={name}", f"MLCC_WEIGHT={weight}", *[f"LD_PRELOAD={LIBRARY}"] * shim]


@contextmanager
def running(cluster, *kinds, shim=True, shape=USUAL, weight=1):
    """Each kind is "nccl", "mpi", "mpi-reads", or for the replayer "verbs" or "tcp".
    Only the first job gets the weight."""
    with ExitStack() as stack:
        jobs = []
        for kind, port in zip(kinds, _ports, strict=False):
            before = wrapper(name := f"{kind}{port}", shim, 1 if jobs else weight)
            start = {"nccl": _like_nccl, "mpi": _mpi, "mpi-reads": _mpi}.get(kind, _replayer)
            jobs.append(Job(name, start(cluster, kind, before, port, shape)))
            for rank in jobs[-1].ranks:
                stack.callback(rank.stop)
        ranks = [rank for job in jobs for rank in job.ranks]
        for rank in ranks:
            rank.await_line('"ready"')
        together = time.monotonic() + 0.3
        for rank in ranks:
            rank.say(together + cluster.testbed.guests[rank.host])
        yield jobs


def periods(cluster, *kinds, shim=True, skipped=0, counted=4):
    with running(cluster, *kinds, shim=shim) as jobs:
        for job in jobs:
            job.await_times(skipped + counted)
        return [fmean(job.times[skipped : skipped + counted]) for job in jobs]


def _like_nccl(cluster, kind, before, port, shape):
    command = [*before, RANKS / "like_nccl", *shape, port]
    return [cluster.start("h1", *command), cluster.start("h2", *command, address_of("h1"))]


def _mpi(cluster, kind, before, port, shape):
    ucx = UCX | {"RNDV_SCHEME": "get_zcopy" if kind == "mpi-reads" else "put_zcopy"}
    options = ["--allow-run-as-root", "--bind-to", "none", "-H", "h1,10.78.2.2", "-n", 2]
    options += [word for pair in MPI.items() for word in ("--mca", *pair)]
    options += [word for name, value in ucx.items() for word in ("-x", f"UCX_{name}={value}")]
    return [cluster.start("h1", "mpirun.openmpi", *options, *before, RANKS / "allreduce", *shape)]


def _replayer(cluster, kind, before, port, shape):
    sizes = {"compute": f"{shape.compute_s}s", "size": f"{shape.size}B"}
    job, is_verbs = (
        JobSpec(name=kind, hosts=HOSTS, pattern="ring", sockets=1, **sizes),
        kind != "tcp",
    )
    command = [*before, *(VERBS_REPLAYER if is_verbs else REPLAYER)]
    ranks = [cluster.start(host, *command) for host in HOSTS]
    for rank in ranks:
        rank.say(json.dumps(describe_rank(job, rank.host, port, True, False) | {"verbs": is_verbs}))
    return ranks
