"""A table's rows as values, and the account of those that are left out."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from mlcc.model import UserError

MAX_SHOWN = 10
"""Of the rows that cannot be read. The rest are counted."""

MAX_NUMBER = 1e18

_GROUPED = re.compile(r"\d{1,3}([,.](?=\d{3}[,.])|\s)\d{3}(\1\d{3})*((?!\1)[,.]\d+)?")

T = TypeVar("T")


class BadRow(UserError):
    """The row cannot be read."""


class Unwanted(Exception):
    """The row is sound, but of no use. The message names its kind, in the plural."""


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    problem: str = ""
    """Why its cells cannot be matched with their columns."""
    is_comment: bool = False
    """It has a row's cells, but begins with #."""
    delimiter: str = ""
    """A semicolon is that of spreadsheets which put a point between thousands."""
    unit: str = "line"
    """What `line` counts."""

    def error(self, column: str, problem: str) -> BadRow:
        return BadRow(f"{self.path}: {self.unit} {self.line}: {column}: {problem}")

    def check(self) -> None:
        if self.problem:
            raise BadRow(f"{self.path}: {self.unit} {self.line}: {self.problem}")

    def text(self, column: str) -> str:
        self.check()
        if not (text := self.cells.get(column)):
            raise self.error(column, "is empty; fill it in, or remove the line")
        if not text.isascii() and re.search("[\udc80-\udcff]", text):
            raise self.error(column, "is not UTF-8; save the file as UTF-8")
        return text

    def number(self, column: str) -> float:
        """Zero or more, with a decimal point or a decimal comma."""
        if (text := self.text(column)).isdecimal() and float(text) < MAX_NUMBER:
            return float(text)
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise self.error(column, f"{text!r} is ambiguous; write it without a comma")
        if self.delimiter == ";":
            self._check_point(column)
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not 0 <= value < MAX_NUMBER:
            raise self.error(column, f"{text!r} must be a plain number, from 0 to 10^18")
        return value

    def count(self, column: str) -> int:
        self._check_point(column)
        if (value := self.number(column)) < 1 or not value.is_integer():
            raise self.error(column, f"{self.text(column)!r} must be a whole number above zero")
        return int(value)

    def date(self, column: str, fix: str = "write the year first") -> float:
        """As Unix time. A day and a month in unknown order are refused."""
        text = self.text(column)
        with suppress(ValueError, OverflowError):
            if re.fullmatch(r"[0-9]{10}", text):
                return float(text)
            iso = re.sub(r"^(\d{4})/(\d\d)/(\d\d)", r"\1-\2-\3", text)
            iso = re.sub(r"^(\d\d)\.(\d\d)\.(\d{4})", r"\3-\2-\1", iso)
            return datetime.fromisoformat(iso).timestamp()
        raise self.error(column, f"{text!r} must be like 2026-03-01T08:00:00; {fix}")

    def _check_point(self, column: str) -> None:
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text := self.text(column)):
            raise self.error(column, f"{text!r} is ambiguous; write it without a point")


def read_rows(rows: Iterable[Row], read: Callable[[int, Row], T]) -> tuple[list[T], list[str]]:
    """What `read` makes of each row and its number, and notes that account for all others.

    If more rows are bad than good, the fault is the file's, and it is refused.
    """
    values, unwanted, errors, bad = [], Counter[str](), list[str](), 0
    for number, row in enumerate(rows, start=1):
        try:
            row.check()
            if row.is_comment:
                raise Unwanted("rows that begin with #")
            values.append(read(number, row))
        except Unwanted as kind:
            unwanted[str(kind)] += 1
        except BadRow as error:
            bad += 1
            errors += [str(error)] if bad <= MAX_SHOWN else []
    if bad > (len(values) + unwanted.total() if values else 0):
        raise UserError(errors[0] + (f" ({bad:,} rows cannot be read)" if bad > 1 else ""))
    notes = [f"left out: {error}" for error in errors]
    unwanted["more rows that cannot be read"] = bad - len(errors)
    return values, notes + [f"left out: {kind} ({n:,})" for kind, n in unwanted.items() if n]
