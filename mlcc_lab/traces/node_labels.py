"""Reads racks and pods from the labels of Kubernetes nodes."""

from typing import Any

from mlcc.model import format_hostlist
from mlcc_lab.traces.racks import Layout, Racks, without_root

MAX_DEPTH = 8

LEVELS = [
    [f"fabric.topograph.run/tier-{n}" for n in range(MAX_DEPTH)],
    [f"network.topology.nvidia.com/{name}" for name in ("leaf", "spine", "core")],
    [f"network.topology.nvidia.com/{name}" for name in ("block", "spine", "datacenter")],
    [f"cloud.google.com/gce-topology-{name}" for name in ("subblock", "block")],
    [f"oci.oraclecloud.com/rdma.{n}_id" for n in ("local_block", "network_block", "hpc_island")],
    [f"topology.k8s.aws/network-node-layer-{n}" for n in range(MAX_DEPTH, 0, -1)],
]
"""The switches above a node, the nearest first, as Topograph, GKE, OKE and EKS label them."""

UNKNOWN = "no-imds-data"
"""OKE's value for a level that it could not learn."""


def read_nodes(listing: Any, rack_label: str | None, pod_label: str | None) -> Layout:
    """A node's nearest switch is its rack, and the next its pod, however many it has."""
    items = listing.get("items", [listing])
    nodes = {str(n["metadata"]["name"]): n["metadata"].get("labels") or {} for n in items}
    for label in filter(None, (rack_label, pod_label)):
        if not any(label in labels for labels in nodes.values()):
            raise ValueError(f"no node has the label {label}")
    racks: Racks = {}
    above, left_out = {}, []
    for name, labels in nodes.items():
        labels = {key: str(value) for key, value in labels.items() if value and value != UNKNOWN}
        keys = [rack_label] if rack_label else _keys(labels)
        if not keys or keys[0] not in labels:
            left_out.append(name)
            continue
        rack, *higher = (labels[key] for key in keys)
        higher = [labels.get(pod_label, "")] if pod_label else higher or [""]
        place = higher[0], f"{higher[0]}/{rack}" if higher[0] else rack
        racks.setdefault(place, []).append(name)
        above[place] = higher
    if not racks:
        fix = "give the one that does with --rack-label"
        raise ValueError(f"no node has a label that is known to name racks; {fix}")
    notes = [f"in no rack, and left out: {format_hostlist(left_out)}"] if left_out else []
    return Layout(without_root(racks, above), notes)


def _keys(labels: dict[str, str]) -> list[str]:
    """Those that it has, of the kind that reaches nearest to it."""
    known = [levels for levels in LEVELS if any(key in labels for key in levels)]
    levels = min(known, key=lambda own: [key in labels for key in own].index(True), default=[])
    return [key for key in levels if key in labels]
