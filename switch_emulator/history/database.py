"""The format of the switch's SQLite file: how it is opened, read, checked and written."""

import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from mlcc.model import UserError
from mlcc.rpc import switch_pb2
from switch_emulator.history.salvage import PAGE_SIZE, salvage_rows
from switch_emulator.history.savings import Entry

FORMAT_VERSION = 2

_FORMAT_1 = f"""
    PRAGMA page_size = {PAGE_SIZE};
    BEGIN;
    CREATE TABLE entries (
        id TEXT UNIQUE, user INTEGER, name TEXT, gpus INTEGER, gpus_assumed INTEGER,
        start REAL, end REAL, used_s REAL,
        saved_s REAL, margin_s REAL, measured_s REAL, unmeasured_s REAL
    );
    CREATE TABLE pauses (job TEXT PRIMARY KEY);
    CREATE TABLE weights (job TEXT PRIMARY KEY, weight REAL);
    PRAGMA user_version = 1;
    COMMIT;
"""
_FORMAT_2 = """
    BEGIN;
    CREATE TABLE runs (id TEXT PRIMARY KEY, end REAL, name TEXT, pace BLOB);
    CREATE INDEX runs_by_end ON runs (end);
    PRAGMA user_version = 2;
    COMMIT;
"""
"""A run's pace is a `Pace` of proto/switch.proto."""

_ENTRY_TYPES = [str, int, str, int, int]
_NUMBERS = (int, float)

_PASSING = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
"""Errors of the disk or the host. Our statements are fixed, so any other is in the file's bytes."""


class Damaged(Exception):
    pass


@dataclass
class Orders:
    """The operator's. A job is the text of its JobName: "USER/NAME"."""

    paused: set[str] = field(default_factory=set)
    """An empty name stands for all jobs."""
    weights: dict[str, float] = field(default_factory=dict)


@dataclass
class Remains:
    """Of a damaged file."""

    entries: dict[str, Entry]
    orders: Orders
    has_all_pauses: bool


@contextmanager
def connect(path: Path, *, upgrades: bool = False) -> Iterator[sqlite3.Connection]:
    """One transaction, on a file that it makes if there is none.

    Only runs need the latest format. So orders can be read from a file that cannot be written.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database, database:
            [(version,)] = database.execute("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise UserError(f"{path}: is of a later MLCC, with format {version}; upgrade")
            for step in (_FORMAT_1, _FORMAT_2)[version : None if upgrades else 1]:
                database.executescript(step)
            database.execute("PRAGMA secure_delete = ON")  # or a salvage would find deleted rows
            yield database
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING:
            raise
        raise Damaged(error) from None


def check(database: sqlite3.Connection) -> None:
    [(verdict,)] = database.execute("PRAGMA integrity_check(1)")
    if verdict != "ok":
        raise Damaged(verdict.splitlines()[-1])


def read_entries(database: sqlite3.Connection, since: float = -math.inf) -> list[Entry]:
    rows = database.execute("SELECT * FROM entries WHERE end >= ? OR end IS NULL", [since])
    if not all(map(_is_entry, entries := rows.fetchall())):
        raise Damaged("a row is no entry")
    return list(map(Entry._make, entries))


def write_entries(database: sqlite3.Connection, entries: Iterable[Entry]) -> None:
    places = ", ".join("?" * len(Entry._fields))
    database.executemany(f"INSERT OR REPLACE INTO entries VALUES ({places})", entries)


def read_orders(database: sqlite3.Connection) -> Orders:
    paused = {job for (job,) in database.execute("SELECT job FROM pauses")}
    weights = database.execute("SELECT job, weight FROM weights").fetchall()
    if not (all(map(_is_job, paused - {""})) and all(map(_is_weight, weights))):
        raise Damaged("a row is no order")
    return Orders(paused, dict(weights))


def write_orders(database: sqlite3.Connection, orders: Orders) -> None:
    database.execute("DELETE FROM pauses")
    database.execute("DELETE FROM weights")
    database.executemany("INSERT INTO pauses VALUES (?)", zip(orders.paused))
    database.executemany("INSERT INTO weights VALUES (?, ?)", orders.weights.items())


def read_runs(database: sqlite3.Connection, since: float, name: str) -> dict[str, switch_pb2.Pace]:
    """By id. An empty name stands for all."""
    query = "SELECT id, pace FROM runs WHERE end > ? AND ? IN ('', name)"
    try:
        runs = {
            key: switch_pb2.Pace.FromString(pace)
            for key, pace in database.execute(query, [since, name])
        }
    except (DecodeError, TypeError) as error:
        raise Damaged(error) from None
    for run in runs.values():
        if not 0 < len(run.ends) == len(run.seconds) == len(run.periods) == len(run.slowdowns):
            raise Damaged("a row is no run")
    return runs


def write_runs(
    database: sqlite3.Connection, runs: Mapping[str, switch_pb2.Pace], most: int
) -> None:
    """Beyond `most`, those that ended first are dropped."""
    rows = ((key, run.ends[-1], run.name, run.SerializeToString()) for key, run in runs.items())
    database.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)", rows)
    oldest = "SELECT rowid FROM runs ORDER BY end DESC LIMIT -1 OFFSET ?"
    database.execute(f"DELETE FROM runs WHERE rowid IN ({oldest})", [most])


def salvage(path: Path) -> Remains:
    """It changes nothing in the file."""
    remains = Remains({}, Orders(), has_all_pauses=False)
    for row in salvage_rows(path, len(Entry._fields)):
        if _is_entry(row):
            entry = Entry._make(row)
            earlier = remains.entries.get(entry.id, entry)
            remains.entries[entry.id] = max(earlier, entry, key=lambda own: own.end)
        elif row[2] is None and _is_weight(row):
            remains.orders.weights[row[0]] = float(row[1])
    # A table and its index each list all pauses, on pages of their own.
    with closing(sqlite3.connect(path)) as database:
        for source in ("NOT INDEXED", "INDEXED BY sqlite_autoindex_pauses_1"):
            with suppress(sqlite3.DatabaseError, UnicodeDecodeError):
                paused = {job for (job,) in database.execute(f"SELECT job FROM pauses {source}")}
                if all(map(_is_job, paused - {""})):
                    remains.orders.paused |= paused
                    remains.has_all_pauses = True
    return remains


def _is_entry(row: tuple[Any, ...]) -> bool:
    """Damage can also change a value's type."""
    return (
        list(map(type, row[:5])) == _ENTRY_TYPES
        and 0 <= row[1] < 2**32
        and all(isinstance(value, _NUMBERS) and math.isfinite(value) for value in row[5:])
    )


def _is_job(key: object) -> bool:
    return isinstance(key, str) and key.partition("/")[0].isdecimal()


def _is_weight(row: tuple[Any, ...]) -> bool:
    return _is_job(row[0]) and isinstance(row[1], _NUMBERS) and 0 < row[1] < math.inf
