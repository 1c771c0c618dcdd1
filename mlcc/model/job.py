"""How a process's environment names its job."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

NAME_VARIABLE = "MLCC_JOB"
WEIGHT_VARIABLE = "MLCC_WEIGHT"
MAX_NAME_LENGTH = 256
MIN_WEIGHT, MAX_WEIGHT = 0.001, 1000.0


class Job(NamedTuple):
    name: str
    weight: float = 1.0
    user: int = 0


def job_of(environment: Mapping[str, str], user: int = 0) -> Job | None:
    run_id = environment.get("TORCHELASTIC_RUN_ID")
    name = (
        environment.get(NAME_VARIABLE)
        or environment.get("SLURM_JOB_ID")
        or (run_id if run_id != "none" else None)  # torchrun's default, shared by unrelated jobs
    )
    if not name:
        return None
    try:
        weight = parse_weight(environment.get(WEIGHT_VARIABLE, "1"))
    except ValueError:
        weight = 1.0
    # An environment holds any bytes, and the switch takes only UTF-8.
    return Job(name.encode(errors="backslashreplace").decode()[:MAX_NAME_LENGTH], weight, user)


def gpus_of(environment: Mapping[str, str]) -> int:
    """Those that the process's job has on this host; 0 if nothing says. A rank stands for one."""
    for name in ("SLURM_GPUS_ON_NODE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if re.fullmatch(r"[1-9][0-9]{0,2}", count := environment.get(name, "")):
            return int(count)
    devices = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return sum(device.strip() not in ("", "-1") for device in devices[:999])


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
