"""Reads the jobs that held GPUs from what Slurm's sacct prints."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, product
from typing import Any, NamedTuple

from mlcc.model import UserError
from mlcc_lab.traces.rows import Row, Unwanted, read_rows
from mlcc_lab.traces.tables import Table

FIELDS = ["JobID", "JobName", "Submit", "Elapsed", "AllocTRES"]
COMMAND = f"sacct --allusers --starttime now-30days --parsable2 --format {','.join(FIELDS)}"

_COLUMNS = [
    "JobID|JobIDRaw",
    "Submit|Eligible|Start",
    "Elapsed|ElapsedRaw|End",
    "AllocTRES|AllocGRES|ReqTRES",
]
"""Of each, the first that the file has is read."""

_MAX_SHARED = 8
"""Delimiters in a name, where another column has some too."""

_ELAPSED = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,9}):)?(\d\d?):(\d\d)")
_RESOURCE = re.compile(r"[\w/:.-]+=[^\s,]*")
_TRES = re.compile(rf"({_RESOURCE.pattern}(,{_RESOURCE.pattern})*)?")
_NO_TIME = ("Unknown", "None")
_TIME = re.compile(rf"\d[\dT:-]+|{'|'.join(_NO_TIME)}")
_SHAPES = {
    **dict.fromkeys(["JobID", "JobIDRaw"], re.compile(r"\d\S*")),
    **dict.fromkeys(["Submit", "Eligible", "Start", "End"], _TIME),
    **dict.fromkeys(["AllocTRES", "ReqTRES"], _TRES),
    "Elapsed": _ELAPSED,
    "ElapsedRaw": re.compile(r"\d+"),
}


class Record(NamedTuple):
    """A job of a log that gives its time, and not its iterations."""

    name: str
    kind: str
    gpus: int
    arrival_s: float
    seconds: float


def read_sacct(table: Table) -> tuple[list[Record], list[str]] | None:
    """The jobs, and notes on the other rows. None if the file has another form."""
    if (rows := _rows(table)) is None:
        return None
    records, notes = read_rows(rows, lambda _, row: _record(row))
    jobs: dict[tuple[str, float], Record] = {}
    for record in records:
        job, is_part, _ = record.name.partition("+")  # of a heterogeneous job
        if first := jobs.get(key := (job if is_part else record.name, record.arrival_s)):
            seconds = max(first.seconds, record.seconds)
            record = first._replace(gpus=first.gpus + record.gpus, seconds=seconds)
        jobs[key] = record
    return list(jobs.values()), notes


def _rows(table: Table) -> Iterator[Row] | None:
    if next(filter(None, map(str.strip, table.lines)), "").startswith("{"):
        return _json_rows(table)
    if rows := table.under_header(_COLUMNS, ["JobName"], _mend):
        return rows
    for fields in (FIELDS, [field for field in FIELDS if field != "JobName"]):  # with --noheader
        for row in islice(table.without_header(fields, _mend), 10):
            if len(row.cells) == len(fields) and _has_shapes(row.cells):
                return table.without_header(fields, _mend)
    return None


def _mend(cells: list[str], header: list[str], delimiter: str) -> list[str]:
    """sacct quotes nothing, so a name, a comment or a constraint may hold the delimiter. The extra
    cells go to such columns, in the first way that leaves all others in their usual shapes."""
    joined: list[str] = []
    for cell in cells:
        if delimiter == "," and joined and all(map(_RESOURCE.match, (joined[-1], cell))):
            joined[-1] += f",{cell}"
        else:
            joined.append(cell)
    extra = len(joined) - len(header)
    for shares in _shares(header, extra) if extra > 0 else ():
        rest = iter(joined)
        mended = [delimiter.join(islice(rest, 1 + shares[i])) for i in range(len(header))]
        if _has_shapes(dict(zip(header, mended, strict=True))):
            return mended
    # --parsable ends each line with one delimiter more, which only a header would have shown.
    is_ended = not joined[-1] and any(joined[-3:])
    return _mend(joined[:-1], header, delimiter) if extra > 0 and is_ended else joined


def _shares(header: list[str], extra: int) -> Iterator[Counter[int]]:
    """How many extra cells each column may take: all in one, or some in the name and the rest in
    another, since SubmitLine repeats the name."""
    free = [i for i, column in enumerate(header) if column not in _SHAPES]
    names = [i for i in free if header[i] == "JobName"]
    yield from (Counter({i: extra}) for i in names + free)
    for name, count, other in product(names, range(1, min(extra, _MAX_SHARED + 1)), free):
        yield Counter({name: count}) + Counter({other: extra - count})


def _has_shapes(cells: dict[str, str]) -> bool:
    return all(_SHAPES[name].fullmatch(cells[name]) for name in cells.keys() & _SHAPES.keys())


def _json_rows(table: Table) -> Iterator[Row] | None:
    try:
        jobs = json.loads("\n".join(table.lines)).get("jobs")
    except (ValueError, RecursionError) as error:
        raise UserError(f"{table.path}: not valid JSON: {error}") from None

    def row(number: int, job: Any) -> Row:
        try:
            held = (
                f"{own['type']}/{own['name']}={own['count']}" for own in job["tres"]["allocated"]
            )
            values = job["job_id"], job["name"], job["time"]["submission"], job["time"]["elapsed"]
            cells = dict(zip([*FIELDS[:3], "ElapsedRaw"], map(str, values), strict=True))
            if (part := job.get("het", {})).get("job_id"):
                cells["JobID"] = f"{part['job_id']}+{job['job_id']}"
            return Row(table.path, number, cells | {"AllocTRES": ",".join(held)}, unit="job")
        except (KeyError, TypeError, AttributeError):
            return Row(table.path, number, {}, "is not as sacct --json writes it", unit="job")

    return (row(*own) for own in enumerate(jobs, start=1)) if isinstance(jobs, list) else None


def _record(row: Row) -> Record:
    job_id, arrival, elapsed, resources = (_first(row, choices) for choices in _COLUMNS)
    if "." in row.text(job_id):
        raise Unwanted("steps of jobs")
    if not (seconds := _seconds(row, elapsed)):
        raise Unwanted("jobs that never ran")
    if not (gpus := _gpus(row, resources)):
        raise Unwanted("jobs without GPUs")
    if row.text(job_id).endswith("+"):  # it may be a step
        raise _cut_off(row, job_id)
    name = f"{row.text(job_id)}.{row.line}"  # a requeued job is listed once for each run
    return Record(name, row.cells.get("JobName", ""), gpus, _date(row, arrival), seconds)


def _first(row: Row, choices: str) -> str:
    names = choices.split("|")
    return next((name for name in names if name in row.cells), names[0])


def _date(row: Row, column: str) -> float:
    return row.date(column, fix="unset SLURM_TIME_FORMAT")


def _seconds(row: Row, column: str) -> float:
    if column == "ElapsedRaw":
        return row.number(column)
    if column == "End":
        if row.text("Start") in _NO_TIME:
            return 0
        if row.text("End") in _NO_TIME:
            raise Unwanted("jobs that have not ended")
        if (seconds := _date(row, "End") - _date(row, "Start")) < 0:
            raise row.error("End", "is before Start")
        return seconds
    if row.text(column).endswith("+"):
        raise _cut_off(row, column)
    if not (match := _ELAPSED.fullmatch(text := row.text(column))):
        raise row.error(column, f"{text!r} must be like 1-02:30:00 or 02:30:00")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _gpus(row: Row, column: str) -> int:
    """Slurm gives the total, or the count of each type, or both."""
    if column == "AllocGRES":
        pattern, text = r"\bgpu(:[^:,]*)?:([0-9]{1,9})(?=,|$)", row.cells[column]
    else:
        pattern, text = r"gres/gpu(:[^=,]*)?=([0-9]{1,9})(?=,|$)", row.text(column)
    counts = re.findall(pattern, text := text.lower())
    if totals := [int(count) for kind, count in counts if not kind]:
        return totals[0]
    if text.endswith("+"):
        raise _cut_off(row, column)
    if column != "AllocGRES" and not _TRES.fullmatch(text):
        raise row.error(column, f"{row.text(column)!r} must be like cpu=8,gres/gpu=2")
    return sum(int(count) for _, count in counts)


def _cut_off(row: Row, column: str) -> UserError:
    return row.error(column, f"{row.text(column)!r} is cut off; run sacct with --parsable2")
