"""Reads job traces, of Gavel, ElasticFlow or Slurm's sacct, as jobs of the catalogue's models."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from mlcc.model import UserError, parse_duration
from mlcc_lab.traces.tables import Row, Table
from mlcc_workloads.launch import fold_name
from mlcc_workloads.scenarios import catalogue, find_model

GAVEL = ["job type", "command", "steps flag", "needs data", "steps", "arrival", "GPUs"]
GAVEL_WIDE = ["job type", "command", "folder", "steps flag", "needs data", "steps", "GPUs"]
GAVEL_WIDE += ["weight", "deadline", "arrival"]
ELASTICFLOW = [
    ["submit_time", "model_name", "num_gpu", "iteration"],
    ["submission_time", "model_name", "num_gpu", "num_iteration"],
]
ELASTICFLOW_RAW = ["submission_time", "duration", "num_gpu"]
SACCT = ["JobID", "Submit", "Elapsed", "AllocTRES"]

STAND_INS = {
    "transformer": "bert",
    "lm": "gnmt",
    "deepspeech2": "gnmt",
    "recommendation": "vgg16",
    "ncf": "vgg16",
    "cyclegan": "inceptionv3",
    "inception3": "inceptionv3",
    "a3c": "resnet18",
    "cifar10": "resnet18",
    "imagenet": "resnet50",
    "resnet50cifar10": "resnet50",
    "yolov3": "resnet50",
}
"""For job types that the catalogue lacks: its model of the nearest kind."""

ANY = ""
"""In a mapping of job types, it stands for all that are unknown."""

UNNAMED = "gpt2"
"""For traces that name no models."""


@dataclass(frozen=True)
class TraceJob:
    name: str
    model: str
    gpus: int
    arrival_s: float
    iterations: int
    is_assumed: bool = False
    """Neither the trace nor the user has said what model it is."""
    shape: str = "ring"


def read_trace(path: Path, models: Mapping[str, str] | None = None) -> list[TraceJob]:
    """In order of arrival. `models` has the user's own stand-ins, by job type."""
    jobs = list(_read(Table(path), {fold_name(k): v for k, v in (models or {}).items()}))
    if not jobs:
        headers = " or ".join(",".join(form) for form in (*ELASTICFLOW, ELASTICFLOW_RAW))
        raise UserError(
            f"{path}: no jobs found; a trace has a header with {headers}; or is the output of "
            f"sacct --parsable2 --format={','.join(SACCT)} for jobs with GPUs; or has no header "
            f"and the columns {', '.join(GAVEL)}, or else {', '.join(GAVEL_WIDE)}"
        )
    return sorted(jobs, key=lambda job: job.arrival_s)


def parse_stand_in(text: str) -> tuple[str, str]:
    kind, _, model = text.rpartition("=")
    return kind.strip(), find_model(model)


def _read(table: Table, models: dict[str, str]) -> Iterator[TraceJob]:
    """A job is named after its place in the file, or by Slurm's id."""
    for columns in ELASTICFLOW:
        if rows := table.under_header(columns):
            arrival, model, gpus, iterations = columns
            for i, row in enumerate(rows, start=1):
                figures = row.count(gpus), row.number(arrival), row.count(iterations)
                yield TraceJob(str(i), _model(row, model, models), *figures)
            return
    if rows := table.under_header(ELASTICFLOW_RAW):
        for i, row in enumerate(rows, start=1):
            times_s = row.number("submission_time"), row.number("duration")
            yield _timed_job(str(i), ANY, row.count("num_gpu"), *times_s, models)
    elif (rows := table.under_header(SACCT, optional=["JobName"])) is not None:
        yield from _sacct(rows, models)
    elif rows := table.without_header(GAVEL_WIDE) or table.without_header(GAVEL):
        for i, row in enumerate(rows, start=1):
            # A step is taken for one GPU's batch, so an iteration makes one for each GPU.
            count = math.ceil(row.count("steps") / row.count("GPUs"))
            model = _model(row, "job type", models)
            yield TraceJob(str(i), model, row.count("GPUs"), row.number("arrival"), count)


def _sacct(rows: list[Row], models: dict[str, str]) -> Iterator[TraceJob]:
    """It leaves out steps, and jobs that had no GPU or never ran."""
    jobs = []
    for row in rows:
        if "." not in row.text("JobID") and (gpus := _gpus(row)) and (seconds := _elapsed_s(row)):
            try:
                at = datetime.fromisoformat(row.text("Submit")).timestamp()
            except ValueError:
                problem = "must be like 2026-03-01T08:00:00; unset SLURM_TIME_FORMAT"
                raise row.error("Submit", f"{row.text('Submit')!r} {problem}") from None
            name = f"{row.text('JobID')}.{row.line}"  # a requeued job is listed once for each run
            jobs.append(_timed_job(name, row.cells.get("JobName", ANY), gpus, at, seconds, models))
    first = min((job.arrival_s for job in jobs), default=0.0)
    return (replace(job, arrival_s=job.arrival_s - first) for job in jobs)


def _gpus(row: Row) -> int:
    """Slurm gives the total, or the count of each type, or both."""
    counts = re.findall(r"gres/gpu(:[^=,]*)?=([0-9]{1,9})\b", row.cells.get("AllocTRES", ""))
    totals = [int(count) for kind, count in counts if not kind]
    return totals[0] if totals else sum(int(count) for _, count in counts)


def _elapsed_s(row: Row) -> int:
    text = row.text("Elapsed")
    if not (match := re.fullmatch(r"(?:(\d{1,5})-)?(?:(\d{1,9}):)?(\d\d?):(\d\d)", text)):
        raise row.error("Elapsed", f"{text!r} must be like 1-02:30:00 or 02:30:00")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _timed_job(
    name: str, kind: str, gpus: int, arrival_s: float, seconds: float, models: dict[str, str]
) -> TraceJob:
    """Its recorded time is taken for the time that it computed."""
    known = _find(kind, models)
    compute_s = parse_duration(catalogue()[known or UNNAMED]["compute"])
    iterations = max(1, round(seconds / compute_s))
    return TraceJob(name, known or UNNAMED, gpus, arrival_s, iterations, is_assumed=not known)


def _model(row: Row, column: str, models: dict[str, str]) -> str:
    kind = row.text(column).partition("(")[0].strip()  # without "(batch size 32)"
    if model := _find(kind, models):
        return model
    fix = f"give it one of {', '.join(catalogue())} with --model NAME=MODEL"
    raise row.error(column, f"unknown model {kind!r}; {fix}")


def _find(kind: str, models: dict[str, str]) -> str | None:
    name = fold_name(kind)
    own = name if name in catalogue() else STAND_INS.get(name)
    return models.get(name) or own or models.get(ANY)
