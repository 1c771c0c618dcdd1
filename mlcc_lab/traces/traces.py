"""Reads job traces and clusters' job logs as jobs of the catalogue's models."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mlcc.model import UserError, parse_duration
from mlcc_lab.traces.rows import Row, Unwanted, read_rows
from mlcc_lab.traces.sacct import COMMAND, Record, read_sacct
from mlcc_lab.traces.tables import Table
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
HELIOS = ["submit_time", "duration", "gpu_num"]
"""Acme's too."""

FORMS = [
    "ElasticFlow's, with the header " + " or ".join(map(",".join, (*ELASTICFLOW, ELASTICFLOW_RAW))),
    f"Helios's or Acme's, with the header {','.join(HELIOS)}",
    f"the output of sacct --json, or of {COMMAND}",
    f"Gavel's, with no header and the columns {', '.join(GAVEL)}, or else {', '.join(GAVEL_WIDE)}",
]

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


class Trace(NamedTuple):
    jobs: list[TraceJob]
    """In order of arrival."""
    notes: list[str]
    """They account for every row that is no job."""


def read_trace(path: Path, models: Mapping[str, str] | None = None) -> Trace:
    """`models` has the user's own stand-ins, by job type."""
    jobs, notes = _read(Table(path), {fold_name(k): v for k, v in (models or {}).items()})
    if not jobs:
        raise UserError("; ".join([f"{path}: no jobs found", *notes]))
    return Trace(sorted(jobs, key=lambda job: job.arrival_s), notes)


def parse_stand_in(text: str) -> tuple[str, str]:
    kind, _, model = text.rpartition("=")
    return kind.strip(), find_model(model)


def _read(table: Table, models: dict[str, str]) -> tuple[list[TraceJob], list[str]]:
    """A job is named after its place in the file, or by Slurm's id."""
    for columns in ELASTICFLOW:
        if rows := table.under_header(columns):
            return read_rows(rows, partial(_elasticflow_job, columns, models))
    if rows := table.under_header(ELASTICFLOW_RAW):
        records, notes = read_rows(rows, partial(_record, ELASTICFLOW_RAW, Row.number))
        return _timed_jobs(records, models, 0.0), notes
    rows = table.under_header(HELIOS, optional=["type"])
    if log := read_rows(rows, partial(_record, HELIOS, Row.date)) if rows else read_sacct(table):
        records, notes = log
        first_s = min((record.arrival_s for record in records), default=0.0)
        return _timed_jobs(records, models, first_s), notes
    for columns in (GAVEL, GAVEL_WIDE):
        if table.width == len(columns) and _has_numbers(table.without_header(columns)):
            return read_rows(table.without_header(columns), partial(_gavel_job, models))
    raise UserError(f"{table.path}: no jobs found; a trace is {'; or '.join(FORMS)}")


def _has_numbers(rows: Iterable[Row]) -> bool:
    """Where Gavel has them, which another table of as many columns is unlikely to."""
    return any(
        all(row.cells.get(column, "")[:1].isdecimal() for column in ("steps", "GPUs", "arrival"))
        and not row.cells["job type"][:1].isdecimal()
        for row in islice(rows, 100)
    )


def _elasticflow_job(columns: list[str], models: dict[str, str], number: int, row: Row) -> TraceJob:
    arrival, model, gpus, iterations = columns
    figures = _gpus(row, gpus), row.number(arrival), row.count(iterations)
    return TraceJob(str(number), _model(row, model, models), *figures)


def _gavel_job(models: dict[str, str], number: int, row: Row) -> TraceJob:
    # A step is taken for one GPU's batch, so an iteration makes one for each GPU.
    count = math.ceil(row.count("steps") / (gpus := _gpus(row, "GPUs")))
    return TraceJob(
        str(number), _model(row, "job type", models), gpus, row.number("arrival"), count
    )


def _record(columns: list[str], time: Callable[[Row, str], float], number: int, row: Row) -> Record:
    arrival, duration, column = columns
    gpus = _gpus(row, column)
    if not (seconds := row.number(duration)):
        raise Unwanted("jobs that never ran")
    return Record(str(number), row.cells.get("type", ANY), gpus, time(row, arrival), seconds)


def _gpus(row: Row, column: str) -> int:
    if not row.number(column):
        raise Unwanted("jobs without GPUs")
    return row.count(column)


def _timed_jobs(records: list[Record], models: dict[str, str], first_s: float) -> list[TraceJob]:
    """A job's recorded time is taken for the time that it computed."""
    compute_s = {name: parse_duration(model["compute"]) for name, model in catalogue().items()}
    jobs = []
    for name, kind, gpus, arrival_s, seconds in records:
        model = (known := _find(kind, models)) or UNNAMED
        iterations = max(1, round(seconds / compute_s[model]))
        jobs.append(TraceJob(name, model, gpus, arrival_s - first_s, iterations, not known))
    return jobs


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
