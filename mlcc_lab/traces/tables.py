"""Reads delimited text as spreadsheets save it: any delimiter, titles above, empty rows between."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from mlcc.config import read_text
from mlcc.model import UserError

DELIMITERS = "\t;,|"


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def error(self, column: str, problem: str) -> UserError:
        return UserError(f"{self.path}: line {self.line}: {column}: {problem}")

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            raise self.error(column, "is empty; fill it in, or remove the line")
        return self.cells[column]

    def number(self, column: str) -> float:
        """Zero or more, with a decimal point or a decimal comma."""
        text = self.text(column)
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise self.error(column, f"{text!r} is ambiguous; write it without a comma")
        if grouped := re.fullmatch(r"\d{1,3}([,.](?=\d{3}[,.])|\s)\d{3}(\1\d{3})*", text):
            text = text.replace(grouped[1], "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise self.error(column, f"{text!r} must be a plain number, zero or more")
        return value

    def count(self, column: str) -> int:
        text = self.text(column)
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
            raise self.error(column, f"{text!r} is ambiguous; write it without a point")
        if (value := self.number(column)) < 1 or not value.is_integer():
            raise self.error(column, f"{text!r} must be a whole number above zero")
        return int(value)


class Table:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.text = text = read_text(path)
        try:
            splits = [_split(text, delimiter) for delimiter in DELIMITERS]
        except csv.Error as error:
            raise UserError(f"{path}: not a table: {error}") from None
        self._splits = sorted(splits, key=_usual_width, reverse=True)

    def under_header(
        self, columns: Sequence[str], optional: Sequence[str] = ()
    ) -> list[Row] | None:
        """The rows below the line that names all of `columns`, or None if no line does."""
        for lines in self._splits:
            for at, (_, cells) in enumerate(lines):
                header = [_fold(cell) for cell in cells] if len(cells) >= len(columns) else []
                if all(_fold(column) in header for column in columns):
                    present = [name for name in (*columns, *optional) if _fold(name) in header]
                    places = {name: header.index(_fold(name)) for name in present}
                    below = [
                        (n, row) for n, row in lines[at + 1 :] if list(map(_fold, row)) != header
                    ]
                    return [self._row(line, row, places, len(header)) for line, row in below]
        return None

    def without_header(self, columns: Sequence[str]) -> list[Row] | None:
        """None unless some line has exactly `columns`. Only titles above the rows are skipped."""
        lines, places = self._splits[0], {column: i for i, column in enumerate(columns)}
        if not any(len(cells) == len(columns) for _, cells in lines):
            return None
        rows = dropwhile(lambda line: 2 * len(line[1]) < len(columns), lines)
        return [self._row(line, row, places, len(columns)) for line, row in rows]

    def _row(self, line: int, cells: list[str], places: dict[str, int], width: int) -> Row:
        if len(cells) > width:
            problem = f"has {len(cells)} cells, not {width}; quote a cell that holds the delimiter"
            raise UserError(f"{self._path}: line {line}: {problem}")
        return Row(
            self._path, line, {name: cells[i] for name, i in places.items() if i < len(cells)}
        )


def _split(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each line's number and cells, without comments, empty lines and empty cells at the end."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = []
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("#"):
            lines.append((reader.line_num, cells))
    return lines


def _usual_width(lines: list[tuple[int, list[str]]]) -> int:
    widths = Counter(len(cells) for _, cells in lines)
    return max((width * count for width, count in widths.items()), default=0)


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())
