"""Reads what a process runs under from its cgroups, in version 1 or 2."""

import re
from typing import NamedTuple

_SLURM = re.compile(
    r"/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd\.scope)"
    r"/(?:job_(?=\d))?(\d+|s[0-9A-Z]{13})(?:/step_(\w+))?(?:/|$)",
    re.M,
)
_POD = re.compile(
    r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){4}[0-9a-f]{8})(?:\.slice)?(?:/|$)", re.M
)
_CONTAINER = re.compile(r"/(docker|libpod)[-/]([0-9a-f]{64})(?:\.scope)?(?:/|$)", re.M)
_UNIT = re.compile(r"^\d+:(?:name=systemd)?:.*/([^/]+)\.(?:service|scope)(?:/[^.]*?)?$", re.M)
_LAUNCHER = re.compile(
    r"init|session-.*|user@.*|sshd?(?:@.*)?|crond?|atd|tmux-spawn-.*"
    r"|slurmd|.*slurmstepd|pbs(?:_mom)?|lsfd|condor"
)
"""These units hold programs that have nothing to do with each other."""


class Cgroups(NamedTuple):
    """Each is empty if the process is in none."""

    slurm_job: str = ""
    """Its number, or from Slurm 26.05 on its SLUID, like s7M2QX4B9TZC00."""
    slurm_step: str = ""
    pod: str = ""
    """Its uid."""
    engine: str = ""
    container: str = ""
    unit: str = ""


def parse_cgroups(text: str) -> Cgroups:
    # Of a job's hierarchies in version 1, only some go down to the step.
    if found := _SLURM.findall(text):
        job, step = max(found, key=lambda ids: bool(ids[1]))
        return Cgroups(job, step)
    # A user may make cgroups of any name below user.slice, and a pod's job is not bound to a user.
    if (pod := _POD.search(text)) and "/user.slice/" not in text:
        return Cgroups(pod=pod[1].replace("_", "-"))
    if container := _CONTAINER.search(text):
        return Cgroups(engine=container[1], container=container[2])
    if (unit := _UNIT.search(text)) and not _LAUNCHER.fullmatch(unit[1]):
        return Cgroups(unit=unit[1])
    return Cgroups()
