"""Runs workload templates on a testbed."""

import sys
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from mlcc_lab.testbed.cleanup import NAMESPACES
from mlcc_lab.testbed.network import address_of
from mlcc_lab.testbed.testbed import Testbed
from mlcc_workloads.launch import TEMPLATES, Launch, Process, Running, started
from mlcc_workloads.scenarios import JobSpec

ENDLESS = 10**9

ENVIRONMENT = ["OMP_NUM_THREADS=1", "BYTEPS_OMP_THREAD_PER_GPU=1", "BYTEPS_SOCKET_PATH=/dev/shm"]
"""All hosts share this machine's cores, and its /tmp."""


def on_testbed(testbed: Testbed, process: Process, words: list[str]) -> list[str]:
    namespace = NAMESPACES / testbed.namespace(process.host)
    where = [str(namespace), process.host, str(testbed.folder / "hosts")]
    program = [sys.executable, "-P", "-m", "mlcc_lab.testbed.run_on_host"]
    return [*program, *where, "env", *ENVIRONMENT, *words]


def start_template(
    testbed: Testbed, job: JobSpec, port: int, folder: Path, digest_at: int
) -> AbstractContextManager[list[Running]]:
    """Its workers report once they are ready, and then wait for `open_gate`."""
    assert job.template
    flags = [*job.template_flags, f"--iterations={job.iterations or ENDLESS}"]
    flags += [f"--gate={folder / 'gate'}", f"--digest-at={job.iterations or digest_at}"]
    launch = Launch(
        TEMPLATES[job.template],
        job.name,
        job.hosts,
        flags,
        server=job.server,
        weight=job.weight,
        port=port,
        interface="eth0",
        address_of=address_of,
        with_ssh=False,
    )
    return started(launch.processes(), partial(on_testbed, testbed), folder)


def open_gate(folder: Path, start_at: float) -> None:
    (part := folder / "gate.part").write_text(repr(start_at))
    part.rename(folder / "gate")
