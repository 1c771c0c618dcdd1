"""Keeps the switch's state in a file. A disk that fails costs only what could not be written
meanwhile, and a damaged file only what cannot be read. Either is reported.

Its calls block, so they belong in a thread. Each opens the file anew.
"""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path

from mlcc.model import UserError
from mlcc.rpc import switch_pb2
from switch_emulator.history import database
from switch_emulator.history.database import Damaged, Orders
from switch_emulator.history.savings import Entry, condense

MAX_ENTRIES = 200_000
"""Then the older half is summed up. That is about 40 MB, and 0.25 GB if every name is as long as it
may be."""

MAX_RUNS = 20_000
"""Then the oldest are dropped. A healthy run of a day takes 2 KB, and one of 32 findings 12 KB."""

MAX_UNSAVED = 20_000
"""Entries that wait in memory for a disk that has failed."""

_FAILURES = (OSError, sqlite3.Error, UserError, Damaged)

log = logging.getLogger(__name__)


def default_folder() -> Path:
    """The one that systemd gives a service, or else the user's own."""
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.partition(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "mlcc")  # noqa: PTH111


class Store:
    def __init__(self, path: Path) -> None:
        self._path, self._rebuilt = path, path.with_name(f"{path.name}.rebuilt")
        self._orders: Orders | None = None
        """As last read or given. They, and not the file's, are in force."""
        self._orders_changed = False
        self._unsaved: dict[str, Entry] = {}
        self._unsaved_runs: dict[str, switch_pb2.Pace] = {}
        self._salvaged: dict[str, Entry] | None = None
        """The entries of a damaged file, until a new one has taken its place."""
        self._write_failure = self._forced_pause = self._overflow = self._damage = ""
        self._lock = threading.Lock()

    @property
    def problem(self) -> str:
        """What the operator should know; else empty."""
        return "; ".join(filter(None, [self._forced_pause, self._write_failure, self._damage]))

    def read_orders(self) -> Orders:
        """A file that may hold a pause is never taken for one that holds none. If its pauses are
        lost, all jobs are paused, and if none of it can be read, it is refused. A damaged file is
        repaired by the next other call, so that any process may make this one."""
        with self._lock:
            try:
                self._orders = self._read_orders()
            except (OSError, sqlite3.Error, Damaged) as error:
                if os.path.exists(self._path) and self._path.stat().st_size:  # noqa: PTH110
                    fix = "put a copy back, or move it away to start afresh"
                    raise UserError(f"{self._path}: {error}; {fix}") from None
                self._fail(error)
                self._orders = Orders()
            self._damage = self._describe_damage()
            return self._orders

    def save(self, entries: Iterable[Entry] = (), orders: Orders | None = None) -> None:
        """Also whatever could not be saved before."""
        with self._lock:
            self._unsaved |= {entry.id: entry for entry in entries}
            if orders is not None:
                self._orders, self._orders_changed = orders, True
                self._forced_pause = self._forced_pause if "" in orders.paused else ""
            self._flush()

    def entries(self, since: float) -> tuple[list[Entry], list[str]]:
        """Also why any may be missing."""
        with self._lock:
            saved, failure = {}, ""
            try:
                if self._salvaged is None:
                    with suppress(Damaged), self._open() as file:
                        saved = {entry.id: entry for entry in database.read_entries(file, since)}
            except _FAILURES as error:
                failure = f"saved figures are left out: cannot read {self._path}: {_cause(error)}"
            entries = list(((self._salvaged or saved) | self._unsaved).values())
            self._flush()
            return entries, list(filter(None, [failure, self._overflow, self._damage]))

    def save_runs(self, runs: Mapping[str, switch_pb2.Pace]) -> None:
        with self._lock:
            self._unsaved_runs = dict([*(self._unsaved_runs | dict(runs)).items()][-MAX_UNSAVED:])
            try:
                if self._unsaved_runs and self._salvaged is None:
                    with suppress(Damaged), self._open(upgrades=True) as file:
                        database.write_runs(file, self._unsaved_runs, MAX_RUNS)
                    self._unsaved_runs = {} if self._salvaged is None else self._unsaved_runs
                    self._write_failure *= bool(self._unsaved or self._orders_changed)
            except _FAILURES as error:
                self._fail(error)

    def runs(self, since: float, name: str) -> tuple[dict[str, switch_pb2.Pace], list[str]]:
        """Also why any may be missing."""
        with self._lock:
            saved, failure = {}, ""
            try:
                if self._salvaged is None:
                    with suppress(Damaged), self._open(upgrades=True) as file:
                        saved = database.read_runs(file, since, name)
            except _FAILURES as error:
                failure = f"stored runs are left out: cannot read {self._path}: {_cause(error)}"
            unsaved = {
                key: run for key, run in self._unsaved_runs.items() if name in ("", run.name)
            }
            return saved | unsaved, list(filter(None, [failure, self._describe_damage()]))

    def make_room(self, growing: Collection[str]) -> None:
        """Sums up old entries if there are too many. Those in `growing` may be saved again."""
        with self._lock:
            if self._salvaged is not None or self._unsaved:
                return
            try:
                with suppress(Damaged), self._open() as file:
                    if file.execute("SELECT count(*) FROM entries").fetchone()[0] > MAX_ENTRIES:
                        old = [e for e in database.read_entries(file) if e.id not in growing]
                        old = sorted(old, key=lambda entry: entry.end)[: -MAX_ENTRIES // 2]
                        file.executemany("DELETE FROM entries WHERE id = ?", ([e.id] for e in old))
                        database.write_entries(file, condense(old, MAX_ENTRIES // 4))
            except _FAILURES as error:
                self._fail(error)

    def _read_orders(self) -> Orders:
        if not (path := self._path if self._path.exists() else self._rebuilt).exists():
            return Orders()
        try:
            with database.connect(path) as file:
                database.check(file)
                return database.read_orders(file)
        except Damaged as error:
            remains = database.salvage(path)
            if not (remains.entries or remains.has_all_pauses):
                raise
            self._take(remains.entries, error)
        if not remains.has_all_pauses:
            remains.orders.paused.add("")
            self._forced_pause = (
                f"all jobs are paused, since the pauses in {self._path} could not be read; "
                "run mlcc resume"
            )
            log.warning("%s", self._forced_pause)
        return remains.orders

    def _flush(self) -> None:
        """While a pause stands it is always checked, in case the file has been lost."""
        has_orders = self._orders_changed or (self._orders is not None and self._orders.paused)
        try:
            if self._unsaved or has_orders or self._salvaged is not None:
                if self._salvaged is None:
                    self._write()  # which may find damage
                if self._salvaged is not None:
                    self._rebuild(self._salvaged)
                self._write_failure, self._unsaved, self._orders_changed = "", {}, False
        except _FAILURES as error:
            self._fail(error)
            if len(self._unsaved) > MAX_UNSAVED:
                self._unsaved = dict(list(self._unsaved.items())[-MAX_UNSAVED:])
                self._overflow = f"figures were lost while {self._path} could not be written"
        self._damage = self._describe_damage()

    def _write(self) -> None:
        with suppress(Damaged), self._open() as file:
            database.write_entries(file, self._unsaved.values())
            if self._orders is not None and self._orders != database.read_orders(file):
                database.write_orders(file, self._orders)

    def _rebuild(self, salvaged: dict[str, Entry]) -> None:
        """The damaged file is kept beside the new one."""
        self._rebuilt.unlink(missing_ok=True)
        with database.connect(self._rebuilt) as file:
            database.write_entries(file, (salvaged | self._unsaved).values())
            database.write_orders(file, self._orders or Orders())
        with suppress(FileNotFoundError):
            self._path.rename(f"{self._path}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
        self._rebuilt.rename(self._path)
        self._salvaged = None

    @contextmanager
    def _open(self, *, upgrades: bool = False) -> Iterator[sqlite3.Connection]:
        """Before it raises Damaged, it salvages the entries."""
        if not self._path.exists() and self._rebuilt.exists():  # a repair was cut short
            self._rebuilt.rename(self._path)
        try:
            with database.connect(self._path, upgrades=upgrades) as file:
                yield file
        except Damaged as error:
            self._take(database.salvage(self._path).entries, error)
            raise

    def _take(self, salvaged: dict[str, Entry], error: Damaged) -> None:
        log.warning("%s is damaged (%s); entries left: %d", self._path, error, len(salvaged))
        self._salvaged = salvaged

    def _describe_damage(self) -> str:
        """It is told for as long as a damaged file is kept, and so across restarts."""
        if self._salvaged is not None:
            return f"{self._path} is damaged, so savings and weights may be missing"
        with suppress(OSError):
            if kept := sorted(self._path.parent.glob(f"{escape(self._path.name)}.damaged-*")):
                return (
                    f"{self._path} was damaged and has been rebuilt, so earlier savings and "
                    f"weights may be missing; remove {kept[-1].name} to end this warning"
                )
        return ""

    def _fail(self, error: Exception) -> None:
        loss = "a restart would lose pauses and savings"
        if (
            problem := f"cannot write {self._path}: {_cause(error)}; {loss}"
        ) != self._write_failure:
            log.warning("%s", problem)
        self._write_failure = problem


def _cause(error: Exception) -> object:
    return error.strerror if isinstance(error, OSError) else error
