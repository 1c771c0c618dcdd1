"""Splits a table into rows, as spreadsheets and Slurm write it: with any delimiter or in columns,
with titles above and empty rows between.

Each line is split by itself, since some tools quote nothing, and one stray quote would else swallow
the lines after it.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mlcc.config import read_text
from mlcc_lab.traces.rows import Row

DELIMITERS = "\t;,|"

MAX_SIZE = 256_000_000
"""The public job logs of large clusters are far above the limit for other files."""

SAMPLE = 200
"""So many lines tell a file's delimiter, and hold its header."""

MAX_CELL_LINES = 50
"""That a quoted cell may run over."""

Mend = Callable[[list[str], list[str], str], list[str]]
"""From the cells of a line that has too many, the header and the delimiter, the right cells."""


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines = read_text(path, MAX_SIZE, errors="surrogateescape").split("\n")
        self._sample = [(at, line) for at, line in enumerate(self.lines[:SAMPLE]) if line.strip()]
        widths = {own: self._usual_width(own) for own in DELIMITERS}
        self.delimiter = max(DELIMITERS, key=widths.__getitem__)
        self.width = widths[self.delimiter][1]
        """The number of cells that most lines have."""

    def under_header(
        self, columns: Sequence[str], optional: Sequence[str] = (), mend: Mend | None = None
    ) -> Iterator[Row] | None:
        """None unless a line names all of `columns`. "A|B" stands for either, or both."""
        needed = [set(map(_fold, column.split("|"))) for column in columns]
        names = {_fold(name): name for own in (*columns, *optional) for name in own.split("|")}

        def as_header(cells: list[str]) -> list[str] | None:
            folded = [_fold(cell) for cell in cells]
            is_header = all(choices.intersection(folded) for choices in needed)
            return [names.get(name, name) for name in folded] if is_header else None

        for at, line in self._sample:
            if spans := _spans(self.lines[at + 1 : at + 2]):
                if header := as_header(_cut(line, spans)):
                    return self._columns(header, spans, at)
                continue
            for delimiter in (self.delimiter, *DELIMITERS):
                if header := as_header(split(line, delimiter)):
                    return self._delimited(header, delimiter, at, mend, as_header)
        return None

    def without_header(self, columns: Sequence[str], mend: Mend | None = None) -> Iterator[Row]:
        """Lines of one or two cells above the first row are titles."""
        rows = (at for at, line in self._sample if _filled(split(line, self.delimiter)) > 2)
        return self._delimited(list(columns), self.delimiter, next(rows, 0), mend, lambda _: None)

    def _delimited(
        self,
        header: list[str],
        delimiter: str,
        first: int,
        mend: Mend | None,
        as_header: Callable[[list[str]], list[str] | None],
    ) -> Iterator[Row]:
        """Files that were sorted or joined have rows above the header, or further headers."""
        at, words = 0, set(map(_fold, header))
        while at < len(self.lines):
            number = at + 1
            cells, length = self._record(at, delimiter, len(header))
            is_title = at < first and 2 * _filled(cells) <= len(header)
            at += length
            if cells[0].startswith("[") and at < len(self.lines):  # AICB's lists a stage's ranks
                is_title |= bool(as_header(split(self.lines[at], delimiter)))
            if is_title or not any(cells):
                continue
            if _fold(next(filter(None, cells))) in words and (again := as_header(cells)):
                header = again
            elif not cells[0].startswith("#") or header[0] == "JobName":
                if mend and len(cells) > len(header):
                    cells = mend(cells, header, delimiter)
                yield self._row(number, header, cells, delimiter)
            elif len(cells) >= len(header):
                yield Row(self.path, number, {}, is_comment=True)

    def _columns(self, header: list[str], spans: list[slice], header_at: int) -> Iterator[Row]:
        heading = self.lines[header_at : header_at + 2]
        for at, line in enumerate(self.lines[header_at:], start=header_at):
            if line.strip() and line not in heading:
                yield self._row(at + 1, header, _cut(line, spans))

    def _row(self, number: int, header: list[str], cells: list[str], delimiter: str = "") -> Row:
        if any(cells[len(header) :]):
            fix = "quote a cell that holds the delimiter"
            return Row(self.path, number, {}, f"has {len(cells)} cells, not {len(header)}; {fix}")
        # Of two columns with one name, the first counts.
        named = dict(reversed(list(zip(header, cells, strict=False))))
        return Row(self.path, number, named, delimiter=delimiter)

    def _record(self, at: int, delimiter: str, width: int) -> tuple[list[str], int]:
        """The cells that begin on that line, and how many lines they take.

        A quoted cell may go on below, but not into a line that could be a row of its own.
        """
        line = self.lines[at]
        plain = [cell.strip() for cell in line.split(delimiter)]
        if '"' not in line:
            return plain, 1
        if cells := _unquote(line, delimiter):
            return plain if len(cells) < width == len(plain) else cells, 1
        for length, below in enumerate(self.lines[at + 1 : at + MAX_CELL_LINES], start=2):
            may_close = '"' in below and len(plain) < width
            if below.count(delimiter) + 1 >= width and not may_close:
                break
            line += f"\n{below}"
            if '"' in below and len(cells := _unquote(line, delimiter)) == width:
                return cells, length
        return plain, 1

    def _usual_width(self, delimiter: str) -> tuple[int, int]:
        """How many delimiters the lines of the commonest width have in all, and that width."""
        lines = (split(line, delimiter) for _, line in self._sample)
        widths = Counter(_width(cells) for cells in lines if not cells[0].startswith("#"))
        return max((((width - 1) * n, width) for width, n in widths.items()), default=(0, 0))


def split(line: str, delimiter: str) -> list[str]:
    """Quotes that do not pair up are text."""
    return _unquote(line, delimiter) or [cell.strip() for cell in line.split(delimiter)]


def _unquote(text: str, delimiter: str) -> list[str]:
    """Empty if its quotes are not those of CSV."""
    text = re.sub(rf'" +(?=[{delimiter}]|$)', '"', text)
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _spans(lines: list[str]) -> list[slice]:
    """Of the columns that a line of dashes marks."""
    rules = (line for line in lines if re.fullmatch(r"-+( +-+)+ *", line))
    return [slice(*match.span()) for rule in rules for match in re.finditer("-+", rule)]


def _cut(line: str, spans: list[slice]) -> list[str]:
    """Slurm pads its columns by bytes."""
    data = line.encode(errors="surrogateescape")
    return [data[span].decode(errors="surrogateescape").strip() for span in spans]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _width(cells: list[str]) -> int:
    """Without the empty cells at the end."""
    return max((i for i, cell in enumerate(cells, start=1) if cell), default=1)


def _fold(name: str) -> str:
    return re.sub(r"[\s_#-]", "", name.lower())
