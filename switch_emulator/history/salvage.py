"""Reads what is left of a damaged SQLite file.

A query stops at the first bad page, and reaches nothing below a bad inner page or without the
schema. But rows lie in leaf pages, and a leaf is a whole table in itself. So each is put in turn in
the place of the only table of a scratch file, for SQLite to read.
"""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

PAGE_SIZE = 4096

_TABLE_LEAF = b"\x0d"
"""A page's first byte; see https://sqlite.org/fileformat.html#b_tree_pages."""


def salvage_rows(path: Path, width: int) -> Iterator[tuple[Any, ...]]:
    """The rows of all tables, each filled up with None to `width` columns."""
    with tempfile.NamedTemporaryFile(dir=path.parent) as scratch:
        with closing(sqlite3.connect(scratch.name)) as database:
            database.execute(f"PRAGMA page_size = {PAGE_SIZE}")
            database.execute(f"CREATE TABLE leaf ({', '.join(f'c{i}' for i in range(width))})")
        for page in _leaves(path):
            os.pwrite(scratch.fileno(), page, PAGE_SIZE)
            with closing(sqlite3.connect(scratch.name)) as database:
                database.text_factory = lambda text: text.decode(errors="replace")
                yield from _readable_rows(database, count=int.from_bytes(page[3:5]))


def _leaves(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        for offset in range(PAGE_SIZE, path.stat().st_size, PAGE_SIZE):
            with suppress(OSError):  # a bad sector
                page = os.pread(file.fileno(), PAGE_SIZE, offset)
                if page.startswith(_TABLE_LEAF):
                    yield page.ljust(PAGE_SIZE, b"\0")


def _readable_rows(database: sqlite3.Connection, count: int) -> Iterator[tuple[Any, ...]]:
    """If a bad row hides those after it, each gets a query of its own."""
    with suppress(sqlite3.DatabaseError):
        yield from database.execute("SELECT * FROM leaf").fetchall()
        return
    for i in range(min(count, PAGE_SIZE)):
        with suppress(sqlite3.DatabaseError):
            yield from database.execute("SELECT * FROM leaf LIMIT 1 OFFSET ?", [i])
