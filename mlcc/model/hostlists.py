"""Slurm's host lists, such as "gpu[01-04,09],login1"."""

import math
import re
from collections.abc import Iterable
from itertools import groupby, product

MAX_HOSTS = 100_000

_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})")


def parse_hostlist(text: str) -> list[str]:
    """Each host once, in order. Items are parted by commas, spaces or lines."""
    if re.search(r"[\[\]]", _ITEM.sub("", text)):
        raise ValueError("a bracket of the host list has no partner; write it like gpu[01-04,09]")
    hosts: list[str] = []
    for item in _ITEM.findall(text):
        parts = re.split(r"\[(.*?)\]", item, flags=re.DOTALL)
        ranges = [_ranges(part) for part in parts[1::2]]
        count = math.prod(sum(len(numbers) for numbers, _ in own) for own in ranges)
        if len(hosts) + count > MAX_HOSTS:
            raise ValueError(f"the host list has more than the limit of {MAX_HOSTS:,} hosts")
        choices = [[part] for part in parts]
        choices[1::2] = [[f"{n:0{width}}" for ns, width in own for n in ns] for own in ranges]
        hosts += map("".join, product(*choices))
    return list(dict.fromkeys(hosts))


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


def _ranges(text: str) -> list[tuple[range, int]]:
    """Each with the width that its numbers are padded to."""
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
