"""Decides which job a process belongs to, from what is known of it. docs/jobs.md has the rules."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from ccp_agent.identity.cgroups import Cgroups
from ccp_agent.identity.kubernetes import Pod
from mlcc.model import (
    BACKGROUND_VARIABLE,
    IGNORE_VARIABLE,
    MAX_NAME_LENGTH,
    NAME_VARIABLE,
    POD_USER,
    STORE_MARK,
    WEIGHT_VARIABLE,
    Job,
    parse_weight,
)

NAMING = (
    IGNORE_VARIABLE,
    BACKGROUND_VARIABLE,
    NAME_VARIABLE,
    "SLURM_JOB_ID",
    "TORCHELASTIC_RUN_ID",
)
RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "HOROVOD_RANK", "DMLC_ROLE")
GPU_COUNTS = ("SLURM_GPUS_ON_NODE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
VARIABLES = (
    *NAMING,
    *RANKS,
    *GPU_COUNTS,
    WEIGHT_VARIABLE,
    *("SLURM_STEP_ID", "SLURM_JOB_SLUID", "SLURM_HET_SIZE", "SLURM_JOB_QOS"),
    *("MASTER_ADDR", "MASTER_PORT", "CUDA_VISIBLE_DEVICES", "SSH_CONNECTION", "SSH_TTY"),
)
"""All that are read."""

MAX_STEP = 0xFFFF_FFF0
"""Slurm numbers its special steps from here on."""
RUN, HOUSED, STRANGER = range(MAX_STEP, MAX_STEP + 3)
"""The doubt in the name of a torchrun with its store, which each host may spell in its own way; in
that of a rank's pod, container or unit; and in one made up for it."""


class Identity(NamedTuple):
    job: Job
    doubt: int = 0
    """0 for a sure name. Any other gives way to a peer's with less. A step's is its number."""
    allocation: str = ""
    """A Kubernetes namespace, or a Slurm job's ids with spaces between them. If there is one, only
    a peer in it can do that."""
    gpus: int = 0
    """That the job has on this host, or in this pod; 0 if nothing says."""
    pod: str = ""
    qos: str = ""
    is_background: bool = False
    """All that this process sends or receives is, whatever the rest of its job does."""


class Facts(NamedTuple):
    environment: Mapping[str, str]
    user: int = 0
    cgroups: Cgroups = Cgroups()
    pod: Pod | None = None
    house: str = ""
    """The name of its container or its unit."""
    has_gpu: bool = False
    own_name: str = ""
    """One that no other process in the cluster has."""
    host: str = ""


def identify(
    facts: Facts, patterns: Collection[str] = (), background: Collection[str] = ()
) -> Identity | None:
    """A container or a unit whose name fits one of `patterns` is a job. One that fits one of
    `background` is background traffic, and so is such a pod, as NAMESPACE/NAME."""
    environment, cgroups, pod = facts.environment, facts.cgroups, facts.pod
    if environment.get(IGNORE_VARIABLE):
        return None
    run_id = environment.get("TORCHELASTIC_RUN_ID", "")
    run_id = "" if run_id == "none" else run_id  # torchrun's default, shared by unrelated jobs
    slurm_job, store = _slurm_job(cgroups.slurm_job, environment), _store(environment)
    allocation = " ".join(sorted({slurm_job, cgroups.slurm_job} - {""}))
    is_rank = facts.has_gpu or any(name in environment for name in RANKS)
    place = f"{pod.namespace}/{pod.name}" if pod else facts.house
    is_listed = bool(place) and any(fnmatchcase(place, pattern) for pattern in background)
    is_background = is_listed or bool(environment.get(BACKGROUND_VARIABLE))
    step, doubt = _step(cgroups.slurm_step or environment.get("SLURM_STEP_ID", "")), 0

    if given := environment.get(NAME_VARIABLE) or (pod and pod.job):
        name = given
    elif slurm_job:
        name = f"{slurm_job}.{step}" if step else slurm_job
        # A peer may know the number of a job that has only a SLUID here. Digits sort first.
        doubt = step or int(slurm_job == cgroups.slurm_job and not slurm_job.isdecimal())
    elif run_id:
        name, doubt = run_id + store, RUN if store else 0
    elif facts.house and any(fnmatchcase(facts.house, pattern) for pattern in patterns):
        name = facts.house
    elif is_background:
        name = pod.name if pod else f"{facts.house if is_listed else 'background'}@{facts.host}"
    elif is_rank and (pod or facts.house):
        name, doubt = pod.name if pod else facts.house + store, HOUSED
    elif is_rank or ("SSH_CONNECTION" in environment and "SSH_TTY" not in environment):
        name, doubt = facts.own_name, STRANGER
    else:
        return None

    weight, gpus = environment.get(WEIGHT_VARIABLE, ""), gpus_of(environment)
    if pod:
        job = Job(_text(f"{pod.namespace}/{name}"), _weight(pod.weight or weight), POD_USER)
        gpus, qos = pod.gpus or gpus, pod.priority_class
        return Identity(job, doubt, pod.namespace, gpus, pod.name, qos, is_background)
    job, qos = Job(_text(name), _weight(weight), facts.user), environment.get("SLURM_JOB_QOS", "")
    return Identity(job, doubt, _text(allocation), gpus, "", _text(qos), is_background)


def gpus_of(environment: Mapping[str, str]) -> int:
    """A rank stands for one."""
    for name in GPU_COUNTS:
        if re.fullmatch(r"[1-9][0-9]{0,2}", count := environment.get(name, "")):
            return int(count)
    devices = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return sum(device.strip() not in ("", "-1") for device in devices[:999])


def _slurm_job(in_cgroup: str, environment: Mapping[str, str]) -> str:
    """The cgroup comes first, since variables may be left over from another job.

    Each component of a heterogeneous job has its own cgroup, and the leader's SLURM_JOB_ID.
    """
    if in_cgroup.isdecimal():
        is_better = "SLURM_HET_SIZE" in environment
    else:
        is_better = not in_cgroup or environment.get("SLURM_JOB_SLUID", in_cgroup) == in_cgroup
    return (is_better and environment.get("SLURM_JOB_ID")) or in_cgroup


def _store(environment: Mapping[str, str]) -> str:
    """Tells apart runs that have one name. The switch leaves it out while there is only one."""
    address, port = environment.get("MASTER_ADDR"), environment.get("MASTER_PORT")
    return f"{STORE_MARK}{address}:{port}" if address and port else ""


def _step(text: str) -> int:
    """The first step, the batch script and logins all go by the job's own number."""
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < MAX_STEP else 0


def _weight(text: str) -> float:
    try:
        return parse_weight(text)
    except ValueError:
        return 1.0


def _text(text: str) -> str:
    """An environment holds any bytes, and the switch takes only UTF-8."""
    return text.encode(errors="backslashreplace").decode()[:MAX_NAME_LENGTH]
