"""Slurm's host lists, such as "gpu[01-04,09],login1"."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, product

from mlcc.model.job import MAX_NAME_LENGTH

MAX_HOSTS = 100_000

_ITEM = re.compile(r"(?:[^\s,\[\]]++|\[[^\[\]]*+\])++|[\[\]]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})")

_Bracket = list[tuple[range, int]]
"""Each range with the width that its numbers are padded to."""

_TOO_MANY = f"the host list has more than the limit of {MAX_HOSTS:,} hosts"


def parse_hostlist(text: str) -> list[str]:
    """Each host once, in order. Items are parted by commas, spaces or lines.

    A short list can stand for a great deal, so all of it is checked before any is expanded.
    """
    items, count = [], 0
    for match in _ITEM.finditer(text):
        texts, brackets = _parse_item(match[0])
        count += math.prod(sum(len(numbers) for numbers, _ in own) for own in brackets)
        if count > MAX_HOSTS:
            raise ValueError(_TOO_MANY)
        items.append((texts, brackets))
    return list(dict.fromkeys(host for item in items for host in _expand(*item)))


def format_hostlist(hosts: Iterable[str]) -> str:
    """It keeps their order."""
    items = []
    for prefix, run in groupby(map(_split, hosts), key=lambda pair: pair[0]):
        spans: list[list[str]] = []
        for _, number in run:
            if not number:
                items.append(prefix.removesuffix(","))
            elif spans and number == f"{int(spans[-1][1]) + 1:0{len(spans[-1][0])}}":
                spans[-1][1] = number
            else:
                spans.append([number, number])
        inside = ",".join(first if first == last else f"{first}-{last}" for first, last in spans)
        if spans:
            items.append(prefix + (inside if inside.isdecimal() else f"[{inside}]"))
    return ",".join(items)


def _parse_item(item: str) -> tuple[list[str], list[_Bracket]]:
    """Its brackets, and the texts before, between and after them."""
    if item in ("[", "]"):
        raise ValueError("a bracket of the host list has no partner; write it like gpu[01-04,09]")
    if item.count(",") >= MAX_HOSTS:
        raise ValueError(_TOO_MANY)
    # Each bracket gives a digit or more, so a name with more brackets than this is too long.
    parts = re.split(r"\[(.*?)\]", item, maxsplit=MAX_NAME_LENGTH + 1, flags=re.DOTALL)
    texts, brackets = parts[::2], [_parse_bracket(part) for part in parts[1::2]]
    digits = sum(max(len(f"{ns[-1]:0{width}}") for ns, width in own) for own in brackets)
    if sum(map(len, texts)) + digits > MAX_NAME_LENGTH:
        raise ValueError(
            f"the host name that starts {item[:20]!r} is longer than the limit of "
            f"{MAX_NAME_LENGTH} characters"
        )
    return texts, brackets


def _expand(texts: list[str], brackets: list[_Bracket]) -> Iterator[str]:
    choices = [
        [f"{n:0{width}}{after}" for numbers, width in own for n in numbers]
        for own, after in zip(brackets, texts[1:], strict=True)
    ]
    return map("".join, product(texts[:1], *choices))


def _parse_bracket(text: str) -> _Bracket:
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{part[:40]!r} is no range of a host list; write it like 01-04")
        ranges.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return ranges


def _split(host: str) -> tuple[str, str]:
    """A name without a number gets a prefix that no numbered one can have."""
    match = _NUMBERED.fullmatch(host)
    return (match[1], match[2]) if match else (f"{host},", "")
