"""Reads AICB's and ASTRA-sim's lists of collectives as the steps of a job."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from mlcc.model import UserError, suggest
from mlcc_lab.traces.rows import Row
from mlcc_lab.traces.tables import Table, split

AICB_COLUMNS = ["comm_type", "comm_group", "msg_size", "stage"]

ASTRA_PASSES = ["forward", "input gradient", "weight gradient"]
ASTRA_COLUMNS = [
    "layer",
    "dependency",
    *(f"{name} {part}" for name in ASTRA_PASSES for part in ("time", "collective", "bytes")),
    "update time",
]

SENT = {
    "allreduce": 2.0,
    "allgather": 1.0,
    "reducescatter": 1.0,
    "alltoall": 1.0,
    "allreducealltoall": 3.0,
    "broadcast": 1.0,
    "reduce": 1.0,
    "isend": 1.0,
    "irecv": 0.0,
    "barrier": 0.0,
    "computation": 0.0,
    "none": 0.0,
}
"""How many times its size each of many ranks sends."""


class _Step(NamedTuple):
    wait_s: float
    collective: str
    size: float


@dataclass(frozen=True)
class Steps:
    pattern: Literal["ring", "all-to-all"]
    steps: list[tuple[float, int, int]]
    """Wait, bytes and repeats, as a scenario has them."""
    note: str = ""


def read_collectives(path: Path, compute_s: float | None, tensor_parallel: bool) -> Steps | None:
    """None if the file has neither form. `compute_s` replaces the sum of its times."""
    table, note = Table(path), ""
    if rows := table.under_header(AICB_COLUMNS):
        if compute_s is None:
            raise UserError(f"{path}: AICB lists no times; give an iteration's, like --compute 2s")
        steps = _aicb((row for row in rows if not row.is_comment), tensor_parallel)
        if (stages := sum("pp_stage" in line[:20] for line in table.lines)) > 1:
            note = f"{path}: has {stages} pipeline stages, and only the last is read"
    elif layers := _astra_layers(table):
        heading = " ".join(table.lines[: layers[0].line - 1]).lower()
        steps = _astra(layers, tensor_parallel or "model_parallel_npu_group" not in heading)
        stated = re.findall(r"\w+", heading)[-1:]
        if stated and stated[0].isdecimal() and stated[0] != str(len(layers)):
            note = f"{path}: says that it has {stated[0]} layers, but has {len(layers)}"
    else:
        return None
    if not any(SENT[step.collective] * step.size for step in steps):
        raise UserError(f"{path}: no collective leaves a host; try --tensor-parallel")
    total_s = sum(step.wait_s for step in steps)
    return replace(_as_steps(steps, compute_s / total_s if compute_s and total_s else 1), note=note)


def _aicb(rows: Iterable[Row], tensor_parallel: bool) -> list[_Step]:
    """The last iteration. Its compute is spread over the collectives by their bytes."""
    runs = groupby(rows, lambda row: _fold(row.text("comm_type")) == "epochend")
    iteration = [list(run) for is_end, run in runs if not is_end][-1:]
    steps = []
    for row in (row for run in iteration for row in run):
        inside = _fold(row.cells.get("comm_group", "")) == "tpgroup" and not tensor_parallel
        collective = _collective(row, "comm_type")
        if (
            SENT[collective]
            and not inside
            and not row.cells.get("stage", "").lower().startswith("init")
        ):
            steps.append(_Step(size := row.number("msg_size"), collective, size))
    return steps


def _astra_layers(table: Table) -> list[Row]:
    """All lines from the first that names a collective. Empty unless one has a layer's fields.

    ASTRA-sim parts fields by any white space. Under HYBRID_CUSTOMIZED a layer has one more, its
    kind of parallelism, which says nothing of its bytes.
    """
    width, layers = len(ASTRA_COLUMNS), list[Row]()
    for number, line in enumerate(table.lines, start=1):
        cells = list(filter(None, split(line, table.delimiter)))
        if len(cells) not in (width, width + 1) or any(" " in cell for cell in cells[3:10:3]):
            cells = line.replace(table.delimiter, " ").split()
        if not cells or cells[0].startswith("#"):
            continue
        if layers or (len(cells) > 3 and not SENT.keys().isdisjoint(map(_fold, cells[3:]))):
            fits = len(cells) == width or (len(cells) == width + 1 and cells[-1].isidentifier())
            problem = "" if fits else f"has {len(cells)} fields, and a layer has {width}"
            fields = dict(zip(ASTRA_COLUMNS, cells, strict=False))
            layers.append(Row(table.path, number, fields, problem, delimiter=table.delimiter))
    return layers if any(not layer.problem for layer in layers) else []


def _astra(rows: list[Row], activations_leave: bool) -> list[_Step]:
    """Forward through the layers and back. Times are nanoseconds, or cycles at 1 GHz."""
    backward = [(row, name) for row in reversed(rows) for name in reversed(ASTRA_PASSES[1:])]
    steps = []
    for row, name in [*((row, "forward") for row in rows), *backward]:
        collective = _collective(row, f"{name} collective")
        # Of a model that is split, the other passes all-reduce activations inside a host.
        if name != "weight gradient" and collective in ("allreduce", "broadcast"):
            collective = collective if activations_leave else "none"
        steps.append(
            _Step(row.number(f"{name} time") / 1e9, collective, row.number(f"{name} bytes"))
        )
    return steps


def _as_steps(steps: list[_Step], time_scale: float) -> Steps:
    """A job has one pattern: that of most bytes. Each step gets the size that sends as much."""
    all_to_all = sum(step.size for step in steps if step.collective == "alltoall")
    is_ring = all_to_all * 2 <= sum(SENT[step.collective] * step.size for step in steps)
    sent_per_size = SENT["allreduce" if is_ring else "alltoall"]
    pairs, wait_s = [], 0.0
    for step in steps:
        wait_s += step.wait_s * time_scale
        if size := round(SENT[step.collective] * step.size / sent_per_size):
            pairs.append((wait_s, size))
            wait_s = 0.0
    pairs += [(wait_s, 0)] if wait_s else []
    runs = groupby((float(f"{wait_s:.6g}"), size) for wait_s, size in pairs)
    return Steps(
        "ring" if is_ring else "all-to-all", [(*pair, len(list(run))) for pair, run in runs]
    )


def _collective(row: Row, column: str) -> str:
    name = _fold(row.text(column))
    if name not in SENT:
        raise row.error(column, f"unknown collective {row.text(column)!r}; {suggest(name, SENT)}")
    return name


def _fold(text: str) -> str:
    """ "CommType.all_gather" and "ALLGATHER" are one name. SimAI ends it with the group of ranks,
    as in "ALLGATHER_DP_EP"."""
    return re.sub(r"(_?dp)?_?ep$|_", "", text.rpartition(".")[2].lower())
