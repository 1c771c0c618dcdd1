"""The switch's SQLite file. A disk that fails costs only what could not be written meanwhile.

Its calls block, so they belong in a thread. Each opens the file anew.
"""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mlcc.model import UserError
from switch_emulator.history.savings import Entry

FORMAT_VERSION = 1

MAX_ENTRIES = 200_000
"""Then the oldest go. That is about 40 MB, and 0.25 GB if every name is as long as it may be."""

MAX_UNSAVED = 20_000
"""Entries that wait in memory for a disk that has failed."""

_TABLES = f"""
    BEGIN;
    CREATE TABLE entries (
        id TEXT UNIQUE, user INTEGER, name TEXT, gpus INTEGER, gpus_assumed INTEGER,
        start REAL, end REAL, used_s REAL,
        saved_s REAL, margin_s REAL, measured_s REAL, unmeasured_s REAL
    );
    CREATE TABLE pauses (job TEXT PRIMARY KEY);
    CREATE TABLE weights (job TEXT PRIMARY KEY, weight REAL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""

log = logging.getLogger(__name__)


@dataclass
class Orders:
    """The operator's. A job is "USER/NAME"."""

    paused: set[str] = field(default_factory=set)
    """An empty name stands for all jobs."""
    weights: dict[str, float] = field(default_factory=dict)


def default_folder() -> Path:
    """The one that systemd gives a service, or else the user's own."""
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.partition(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "mlcc")  # noqa: PTH111


class Store:
    def __init__(self, path: Path) -> None:
        self.problem = ""
        """Why the last write failed; else empty."""
        self._path = path
        self._unsaved: dict[str, Entry] = {}
        self._unsaved_orders: Orders | None = None
        self._lock = threading.Lock()

    def read_orders(self) -> Orders:
        """It refuses a file that is there and cannot be read, since that may hold a pause."""
        if not os.path.exists(self._path):  # noqa: PTH110
            return Orders()
        try:
            with self._open() as database:
                paused = {job for (job,) in database.execute("SELECT job FROM pauses")}
                return Orders(paused, dict(database.execute("SELECT job, weight FROM weights")))
        except (OSError, sqlite3.Error) as error:
            if self._path.stat().st_size:
                fix = "put a copy back, or move it away to start afresh"
                raise UserError(f"{self._path}: {error}; {fix}") from None
            self._fail(error)
            return Orders()

    def save(self, entries: Iterable[Entry] = (), orders: Orders | None = None) -> None:
        """Also whatever could not be saved before."""
        with self._lock:
            self._unsaved |= {entry.id: entry for entry in entries}
            self._unsaved_orders = orders or self._unsaved_orders
            if not (self._unsaved or self._unsaved_orders):
                return
            try:
                self._write()
            except (OSError, sqlite3.Error, UserError) as error:
                self._fail(error)
                self._unsaved = dict(list(self._unsaved.items())[-MAX_UNSAVED:])
            else:
                self.problem, self._unsaved, self._unsaved_orders = "", {}, None

    def entries(self, since: float) -> list[Entry]:
        with self._lock:
            try:
                with self._open() as database:
                    rows = database.execute("SELECT * FROM entries WHERE end >= ?", [since])
                    saved = {row[0]: Entry(*row) for row in rows}
            except (OSError, sqlite3.Error, UserError) as error:
                self._fail(error)
                saved = {}
            return list((saved | self._unsaved).values())

    def _write(self) -> None:
        with self._open() as database, database:
            places = ", ".join("?" * len(Entry._fields))
            database.executemany(
                f"INSERT OR REPLACE INTO entries VALUES ({places})", self._unsaved.values()
            )
            database.execute(
                "DELETE FROM entries WHERE rowid <= "
                "(SELECT rowid FROM entries ORDER BY rowid DESC LIMIT 1 OFFSET ?)",
                [MAX_ENTRIES],
            )
            if orders := self._unsaved_orders:
                database.execute("DELETE FROM pauses")
                database.execute("DELETE FROM weights")
                database.executemany("INSERT INTO pauses VALUES (?)", zip(orders.paused))
                database.executemany("INSERT INTO weights VALUES (?, ?)", orders.weights.items())

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database:
            [(version,)] = database.execute("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise UserError(f"{self._path}: is of a later MLCC, with format {version}; upgrade")
            if not version:
                database.executescript(_TABLES)
            yield database

    def _fail(self, error: Exception) -> None:
        cause = error.strerror if isinstance(error, OSError) else error
        problem = f"cannot write {self._path}: {cause}; a restart would lose pauses and savings"
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
