"""The standing testbed, used through its commands alone."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from commands import MLCC, output

LOGS = Path("/run/mlcc/testbeds/up")


@contextmanager
def standing(algorithm):
    output("testbed", "up", "pair", "--algorithm", algorithm)
    try:
        yield
    finally:
        output("testbed", "down")


def start_on(host, *command, **environment):
    inside = [*MLCC, "testbed", "exec", host, "--", *map(str, command)]
    return subprocess.Popen(inside, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def train(names, iterations):
    """Runs a DDP job of each name on h1 and h2. Returns what each printed."""
    master = output("testbed", "address", "h1").strip()
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nnodes=2", f"--master-addr={master}"]
    ranks = [
        start_on(
            host,
            *(*MLCC, "run", "--job", name, "--", *torchrun),
            *(f"--master-port={29500 + i}", f"--node-rank={rank}"),
            *(Path(__file__).with_name("ddp_job.py"), iterations, i),
            OMP_NUM_THREADS="1",
        )
        for i, name in enumerate(names)
        for rank, host in enumerate(["h1", "h2"])
    ]
    printed = [rank.communicate()[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * len(ranks)
    return dict(zip(names, map(json.loads, printed[::2]), strict=True))
