"""A job, and the variables by which its owner speaks of it."""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

NAME_VARIABLE = "MLCC_JOB"
WEIGHT_VARIABLE = "MLCC_WEIGHT"
IGNORE_VARIABLE = "MLCC_IGNORE"
BACKGROUND_VARIABLE = "MLCC_BACKGROUND"
MAX_NAME_LENGTH = 256
MIN_WEIGHT, MAX_WEIGHT = 0.001, 1000.0

POD_USER = 2**32 - 1
"""Of every job in Kubernetes, where a pod chooses its user id. No process can have this one."""

JOB_LABELS = (
    "mlcc/job",
    "training.kubeflow.org/job-name",  # PyTorchJob and MPIJob
    "jobset.sigs.k8s.io/jobset-name",
    "ray.io/cluster",
    "batch.kubernetes.io/job-name",
    "job-name",
    "volcano.sh/job-name",
)
"""The outermost owner first: a JobSet's pods, and an MPIJob's launcher, are also a Job's."""

_REPLICA_LABELS = ("leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index")
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_VOLCANO_GROUP = "scheduling.k8s.io/group-name"

STORE_MARK = "@tcp://"
"""In a job's name, it comes before the address at which the job's ranks meet."""


class Traffic(IntEnum):
    """The parts of a job, each of which has a plan of its own. All but the first are background."""

    EXCHANGE = 0
    UPLOADS = 1
    DOWNLOADS = 2


class JobName(NamedTuple):
    """The switch's key for a job. Two users' jobs with one label are two jobs."""

    user: int
    label: str
    traffic: Traffic = Traffic.EXCHANGE
    """Only the scheduler names the other parts."""

    @classmethod
    def parse(cls, text: str) -> "JobName":
        user, _, label = text.partition("/")
        return cls(int(user), label)

    def part(self, traffic: Traffic) -> "JobName":
        return JobName(self.user, self.label, traffic)

    def __str__(self) -> str:
        """As in logs and stored orders."""
        return f"{self.user}/{self.label}"


class Job(NamedTuple):
    name: str
    weight: float = 1.0
    user: int = 0


def job_of_pod(metadata: Mapping[str, Any]) -> str:
    """The name of its owner, or else of the group that it is scheduled with, or nothing."""
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    replica = [labels.get(label) for label in _REPLICA_LABELS]
    gang = annotations.get(_VOLCANO_GROUP, "")
    names = [
        *map(labels.get, JOB_LABELS),
        all(replica) and "-".join(map(str, replica)),
        labels.get(_KUEUE_GROUP) or annotations.get(_KUEUE_GROUP),
        # Volcano makes up such a group for any other owner, as for a Deployment's replicas.
        not gang.startswith("podgroup-") and gang,
    ]
    return str(next(filter(None, names), ""))


def without_store(name: str) -> str:
    return name.partition(STORE_MARK)[0] or name


def parse_name(text: str) -> str:
    if not 0 < len(text) <= MAX_NAME_LENGTH or "\0" in text:
        raise ValueError(f"a job's name must have 1 to {MAX_NAME_LENGTH} characters, none NUL")
    return text


def parse_weight(text: str | float) -> float:
    try:
        weight = float(text)
    except ValueError:
        weight = math.nan
    if not MIN_WEIGHT <= weight <= MAX_WEIGHT:
        raise ValueError(f"{text!r} must be a number from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}")
    return weight
