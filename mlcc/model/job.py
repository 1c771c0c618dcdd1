"""A job, and the variables by which its owner speaks of it."""

import math
from typing import NamedTuple

NAME_VARIABLE = "MLCC_JOB"
WEIGHT_VARIABLE = "MLCC_WEIGHT"
IGNORE_VARIABLE = "MLCC_IGNORE"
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
)
"""The outermost owner first: a JobSet's pods, and an MPIJob's launcher, are also a Job's."""


class Job(NamedTuple):
    name: str
    weight: float = 1.0
    user: int = 0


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
