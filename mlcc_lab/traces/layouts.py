"""Reads which rack each host is in, from the files that clusters already have."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mlcc.config import read_text
from mlcc.model import UserError, format_hostlist, parse_hostlist
from mlcc_lab.traces.tables import Table

HOST, POD, RACK = "ip", "PSW", "ASW"

LABELS = [
    ("network.topology.nvidia.com/leaf", "network.topology.nvidia.com/spine"),
    ("network.topology.nvidia.com/block", "network.topology.nvidia.com/spine"),
    ("topology.k8s.aws/network-node-layer-4", "topology.k8s.aws/network-node-layer-3"),
    ("topology.k8s.aws/network-node-layer-3", "topology.k8s.aws/network-node-layer-2"),
    ("cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"),
]
"""A node's rack and its pod, as Topograph, EKS and GKE label them."""

CONF_KEYS = {"switchname", "switches", "nodes", "linkspeed", "blockname", "blocksizes"}

Racks = dict[tuple[str, str], list[str]]
"""The hosts, by pod and rack. A rack that hangs off the root has an empty pod."""


class Layout(NamedTuple):
    racks: Racks
    left_out: list[str]
    """Hosts that the file puts in no rack."""


class _Switch(NamedTuple):
    name: str
    nodes: list[str]
    children: list[str]


def read_layout(path: Path, rack_label: str | None, pod_label: str | None) -> Layout:
    text = read_text(path)
    try:
        if text.lstrip().startswith("{"):
            return _kubernetes(json.loads(text), rack_label, pod_label)
        if re.search(r"^[ \t]*(SwitchName|BlockName)[ \t]*=", text, re.IGNORECASE | re.MULTILINE):
            return Layout(_slurm_racks(_slurm_conf(text)), [])
        if re.search(r"^[ \t-]*topology[ \t]*:", text, re.MULTILINE):
            return Layout(_slurm_racks(_slurm_yaml(yaml.load(text, yaml.BaseLoader))), [])
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        lack = f" with the key {error}" if isinstance(error, KeyError) else ""
        raise UserError(f"{path}: is no topology.yaml or list of Kubernetes nodes{lack}") from None
    return Layout(_table(path), [])


def _table(path: Path) -> Racks:
    if not (rows := Table(path).under_header([HOST, POD, RACK])):
        raise UserError(
            f"{path}: needs a header with {HOST}, {POD} and {RACK}, and hosts below; or give "
            "Slurm's topology.conf or topology.yaml, or the output of kubectl get nodes -o json"
        )
    racks: Racks = {}
    lines_of: dict[str, int] = {}
    for row in rows:
        if (line := lines_of.setdefault(host := row.text(HOST), row.line)) != row.line:
            raise row.error(HOST, f"{host!r} is on line {line} too; list it once")
        pod, rack = row.text(POD).upper(), row.text(RACK).upper()
        racks.setdefault((pod, f"{pod}/{rack}"), []).append(host)  # rack names repeat across pods
    return racks


def _kubernetes(listing: Any, rack_label: str | None, pod_label: str | None) -> Layout:
    items = listing.get("items", [listing])
    nodes = {str(n["metadata"]["name"]): n["metadata"].get("labels") or {} for n in items}
    known = [(rack_label, "")] if rack_label else LABELS
    present = [pair for pair in known if any(pair[0] in labels for labels in nodes.values())]
    if not present:
        which = f"the label {rack_label}" if rack_label else "a label that is known to name racks"
        raise ValueError(f"no node has {which}; give the one that does with --rack-label")
    rack_label, pod_label = present[0][0], pod_label or present[0][1]
    racks: Racks = {}
    for name, labels in nodes.items():
        if rack := labels.get(rack_label):
            pod = str(labels.get(pod_label, ""))
            racks.setdefault((pod, f"{pod}/{rack}" if pod else str(rack)), []).append(name)
    left_out = [name for name, labels in nodes.items() if not labels.get(rack_label)]
    return Layout(_without_sole_pod(racks), left_out)


def _slurm_conf(text: str) -> Iterator[_Switch]:
    """A block counts as a switch with no parent."""
    entry = ""
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        entry += line.partition("#")[0].rstrip()
        if entry.endswith("\\"):
            entry = entry[:-1]
            continue
        words, entry = re.sub(r"\s*([=,])\s*", r"\1", entry).split(), ""
        keys = {k.lower(): v.strip('"') for k, _, v in (word.partition("=") for word in words)}
        try:
            if unknown := keys.keys() - CONF_KEYS:
                raise ValueError(
                    f"{min(unknown)!r} is unknown; each line names a switch or a block"
                )
            if name := keys.get("switchname") or keys.get("blockname"):
                lists = (parse_hostlist(keys.get(key, "")) for key in ("nodes", "switches"))
                yield _Switch(name, *lists)
            elif keys.keys() - {"blocksizes"}:
                raise ValueError("names no switch; add SwitchName, or end the line above with \\")
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def _slurm_yaml(topologies: Any) -> Iterator[_Switch]:
    """The default topology if it has racks, and else the first that has, trees before blocks."""
    usable = [own for kind in ("tree", "block") for own in topologies if kind in own]
    defaults = [own for own in usable if own.get("cluster_default", "").lower() in ("true", "yes")]
    for chosen in (defaults or usable)[:1]:
        for entry in chosen["tree"]["switches"] if "tree" in chosen else chosen["block"]["blocks"]:
            lists = (parse_hostlist(entry.get(key, "")) for key in ("nodes", "children"))
            yield _Switch(entry.get("switch") or entry["block"], *lists)


def _slurm_racks(listed: Iterable[_Switch]) -> Racks:
    """Hosts under the same switches form a rack, as those of a rail-optimised group do. Racks under
    the same switches form a pod."""
    switches = list(listed)
    names = {switch.name for switch in switches}
    leaves: dict[str, list[str]] = {}
    parents: dict[str, list[str]] = {}
    for switch in switches:
        for node in switch.nodes:
            leaves.setdefault(node, []).append(switch.name)
        for child in switch.children:
            if child not in names:
                raise ValueError(f"switch {child!r} is under {switch.name!r}, but is not defined")
            parents.setdefault(child, []).append(switch.name)
    if not leaves:
        raise ValueError("no switch or block has nodes")
    racks: Racks = {}
    for node, own in leaves.items():
        above = dict.fromkeys(parent for leaf in own for parent in parents.get(leaf, []))
        racks.setdefault((format_hostlist(above), format_hostlist(own)), []).append(node)
    return _without_sole_pod(racks)


def _without_sole_pod(racks: Racks) -> Racks:
    """That is the root, which no transfer leaves."""
    if len({pod for pod, _ in racks}) > 1:
        return racks
    return {("", rack): hosts for (_, rack), hosts in racks.items()}
