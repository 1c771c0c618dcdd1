"""Reads racks and pods from Slurm's topology.conf and topology.yaml, and from what scontrol prints
of them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mlcc.model import format_hostlist, parse_hostlist
from mlcc_lab.traces.racks import Layout, Racks, without_root

CONF_LINE = re.compile(r"^[ \t]*(Switch|Block|Ring)Name[ \t]*=", re.IGNORECASE | re.MULTILINE)
YAML_LINE = re.compile(r"^[ \t-]*topology[ \t]*:", re.MULTILINE)

MAX_NAMES = 1_000_000
"""In all of a file's host lists. That is 100,000 hosts on eight rails, and their switches."""

_NAMES = ("switchname", "blockname", "ringname")
_KEYS = {*_NAMES, "switches", "nodes", "linkspeed", "blocksizes"}
_SCONTROL_KEYS = {"level", "blockindex", "blocksize", "aggregatedblock", "ringsize"}


class _Switch(NamedTuple):
    """A block or a ring counts as one with no parent."""

    name: str
    nodes: list[str]
    children: list[str]


def read_conf(text: str) -> Layout:
    return Layout(_racks(_conf_switches(text)), [])


def read_yaml(topologies: Any) -> Layout:
    """The default topology if it has racks, and else the first that has, trees before blocks."""
    usable = [
        (own, entries)
        for kind, key in (("tree", "switches"), ("block", "blocks"), ("ring", "rings"))
        for own in topologies
        if own.get(kind) and (entries := own[kind][key])
    ]
    usable.sort(key=lambda pair: pair[0].get("cluster_default", "").lower() not in ("true", "yes"))
    switches = (
        _Switch(
            entry.get("block") or entry.get("ring") or entry["switch"],
            *(parse_hostlist(entry.get(key, "")) for key in ("nodes", "children")),
        )
        for _, entries in usable[:1]
        for entry in entries
    )
    notes = [f"left out: the topology {own['topology']!r}" for own, _ in usable[1:]]
    return Layout(_racks(switches), notes)


def _conf_switches(text: str) -> Iterator[_Switch]:
    entry = ""
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        entry += line.partition("#")[0].rstrip()
        if entry.endswith("\\"):
            entry = entry[:-1]
            continue
        words = re.sub(r" ?([=,])(?: (?!\w+ ?=))?", r"\1", " ".join(entry.split()))
        pairs = (word.partition("=") for word in words.split())
        keys, entry = {key.lower(): value.strip('"') for key, _, value in pairs}, ""
        try:
            if switch := _conf_switch(keys):
                yield switch
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def _conf_switch(keys: dict[str, str]) -> _Switch | None:
    if "include" in keys:
        raise ValueError("'include' is unknown; import the output of scontrol show topology")
    if unknown := keys.keys() - _KEYS - _SCONTROL_KEYS:
        raise ValueError(f"{min(unknown)!r} is unknown; each line names a switch or a block")
    if name := next(filter(None, map(keys.get, _NAMES)), None):
        nodes, children = (keys.get(k, "").removeprefix("(null)") for k in ("nodes", "switches"))
        # scontrol gives a switch of a higher level all the nodes below it.
        is_leaf = keys.get("level", "0") == "0"
        return _Switch(name, parse_hostlist(nodes if is_leaf else ""), parse_hostlist(children))
    if keys.keys() - {"blocksizes"} and "aggregatedblock" not in keys:  # that repeats its blocks
        raise ValueError("names no switch; add SwitchName, or end the line above with \\")
    return None


def _racks(switches: Iterable[_Switch]) -> Racks:
    """Hosts under the same switches form a rack, as those of a rail-optimised group do. Racks under
    the same switches form a pod."""
    leaves: dict[str, list[str]] = {}
    parents: dict[str, list[str]] = {}
    names, count = set(), 0
    for switch in switches:
        names.add(switch.name)
        if (count := count + len(switch.nodes) + len(switch.children)) > MAX_NAMES:
            raise ValueError(f"its host lists have more than the limit of {MAX_NAMES:,} names")
        for node in switch.nodes:
            leaves.setdefault(node, []).append(switch.name)
        for child in switch.children:
            parents.setdefault(child, []).append(switch.name)
    for child in (child for child in parents if child not in names):
        raise ValueError(f"switch {child!r} is under {parents[child][0]!r}, but is not defined")
    if not leaves:
        raise ValueError("no switch or block has nodes")
    groups: dict[tuple[str, ...], list[str]] = {}
    for node, own in leaves.items():
        groups.setdefault(tuple(own), []).append(node)
    racks, above = {}, {}
    for group, hosts in groups.items():
        levels = _levels_above(group, parents)
        place = levels[0] if levels else "", format_hostlist(group)
        racks[place], above[place] = hosts, levels
    return without_root(racks, above)


def _levels_above(switches: Iterable[str], parents: dict[str, list[str]]) -> list[str]:
    """Each as a host list, the nearest first."""
    levels, seen = [], set(switches)
    while switches := {
        parent: None for own in switches for parent in parents.get(own, []) if parent not in seen
    }:
        levels.append(format_hostlist(switches))
        seen.update(switches)
    return levels
