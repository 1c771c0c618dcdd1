"""Finds the job that a process belongs to."""

import re
from pathlib import Path

import psutil

from mlcc.model import Job, gpus_of, job_of

MAX_ANCESTORS = 8
"""Between a worker and the launcher that still has its environment, there are only a few."""

_SLURM_CGROUP = re.compile(r"/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd\.scope)/job_(\d+)(?:/|$)", re.M)
"""In cgroup v1 and v2."""


def job_of_process(pid: int) -> Job | None:
    return job_and_gpus(pid)[0]


def job_and_gpus(pid: int) -> tuple[Job | None, int]:
    """By its environment, or else by its cgroup, which a rank that came over ssh may also have."""
    try:
        process = psutil.Process(pid)
        environment, user = _environment(process), process.uids().real
        job = job_of(environment, user)
        if job is None and (
            name := slurm_job(Path(f"/proc/{pid}/cgroup").read_text(errors="replace"))
        ):
            job = job_of(environment | {"SLURM_JOB_ID": name}, user)
        return job, gpus_of(environment)
    except (psutil.Error, OSError):
        return None, 0


def slurm_job(cgroups: str) -> str | None:
    found = _SLURM_CGROUP.search(cgroups)
    return found[1] if found else None


def has_exited(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _environment(process: psutil.Process) -> dict[str, str]:
    """A process that sets its title, as Ray's and vLLM's do, writes over the environment that the
    kernel shows. That of its nearest ancestor of the same user then stands in."""
    user = process.uids().real
    for _ in range(MAX_ANCESTORS):
        if environment := process.environ():
            return environment
        if (parent := process.parent()) is None or parent.uids().real != user:
            break
        process = parent
    return {}
