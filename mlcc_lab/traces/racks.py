"""Folds a network of any depth into racks and pods."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

Racks = dict[tuple[str, str], list[str]]
"""The hosts, by pod and rack. A rack that hangs off the root has an empty pod."""


class Layout(NamedTuple):
    racks: Racks
    notes: list[str]
    """On what the file has beside them."""


def without_root(racks: Racks, above: Mapping[tuple[str, str], Collection[str]]) -> Racks:
    """A pod that is above every rack is the root, which no transfer leaves.

    `above` names all that each rack lies under, its own pod too.
    """
    roots = set.intersection(*(set(above[key]) for key in racks))
    return {("" if pod in roots else pod, rack): hosts for (pod, rack), hosts in racks.items()}
