"""A result, as it is printed and saved. Keys that a later version may add are ignored."""

import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mlcc.config import read_text
from mlcc.model import UserError

FORMAT_VERSION = 1
WARM_UP = 3
"""Iterations of each job that no figure counts."""


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class JobResult(_Part):
    name: str
    alone_s: float = Field(gt=0)
    slowdown: float
    iterations_s: list[float] = Field(min_length=1)
    start_s: float = 0.0
    counted: tuple[int, int | None] = (WARM_UP, None)
    retransmissions: int | None = None
    segments: int | None = None
    rtt_s: float | None = None
    weights: str | None = None
    """A digest of a real job's."""


class Cross(_Part):
    name: str
    bytes_per_s: float


class Timeline(_Part):
    link: str
    start_s: float = 0.0
    bin_s: float = Field(gt=0)
    jobs: dict[str, list[float]] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len({len(shares) for shares in self.jobs.values()}) > 1:
            raise ValueError("its jobs differ in length")
        return self


class Run(_Part):
    algorithm: str
    mean_slowdown: float
    worst_slowdown: float
    p99_slowdown: float
    jobs: list[JobResult] = Field(min_length=1)
    cross: list[Cross] | None = None
    timelines: list[Timeline] = []
    cpu_stolen: float = 0.0
    repeat: int | None = None
    """Counted from 0."""


class Estimate(_Part):
    """A mean over repeats, and its 95% interval if there were several."""

    mean: float
    low: float | None = None
    high: float | None = None

    def text(self, *, signed: bool = False) -> str:
        margin = "" if self.high is None else f" ±{max(self.high - self.mean, 0):.3f}"
        return f"{self.mean:{'+' * signed}.3f}{margin}"


class Summary(_Part):
    """One algorithm over all repeats."""

    algorithm: str
    runs: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    """Where its repeats are among the result's runs."""
    mean_slowdown: Estimate
    worst_slowdown: Estimate
    p99_slowdown: Estimate
    difference: Estimate | None = None
    """Its mean slowdown less the first algorithm's in the same repeat."""


class Result(_Part):
    version: int = FORMAT_VERSION
    scenario: str
    runs: list[Run] = Field(min_length=1)
    simulated: bool | None = None
    machine: str = "not recorded"
    command: str = "not recorded"
    commit: str | None = None
    """Of the checkout that ran it, with "+" if that had changes."""
    queues: int = 1
    warm_up_s: float | None = None
    repeats: int | None = None
    seed: int | None = None
    summary: list[Summary] | None = None

    @model_validator(mode="after")
    def _check_summary(self) -> Self:
        if any(max(entry.runs) >= len(self.runs) for entry in self.summary or ()):
            raise ValueError("its summary names a run that it does not have")
        return self

    def to_json(self) -> str:
        return json.dumps(self.model_dump(exclude_none=True))


def load_result(path: Path) -> Result:
    source = "save one from mlcc bench or mlcc simulate, with --json"
    try:
        stored = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON: {error}; {source}") from None
    if not isinstance(stored, dict) or "scenario" not in stored:
        raise UserError(f"{path}: is not a scenario's result; {source}")
    if (version := stored.get("version")) != FORMAT_VERSION:
        raise UserError(f"{path}: has version {version!r}; this MLCC reads {FORMAT_VERSION}")
    try:
        return Result.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UserError(f"{path}: {where}{': ' * bool(where)}{first['msg']}") from None
