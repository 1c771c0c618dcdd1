"""Reads a PipeDream layer profile, and works out when DDP would have each bucket ready."""

import graphlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlcc.config import read_text
from mlcc.model import UserError

_EDGE = re.compile(r"(node\d+) -- (node\d+)")
_LAYER = re.compile(r"(node\d+) -- (.*) -- (.*)")
_FIELDS = ("forward_compute_time", "backward_compute_time", "parameter_size")


class _Layer(NamedTuple):
    forward_ms: float
    backward_ms: float
    size: float


@dataclass(frozen=True)
class Profile:
    compute_s: float
    size: int
    overlap: list[tuple[float, float]]
    """For each bucket, the share of the compute that it waits for, and its share of `size`."""


def read_profile(path: Path, bucket_size: int) -> Profile:
    layers = _layers_in_order(path)
    total_ms = sum(layer.forward_ms + layer.backward_ms for layer in layers)
    size = sum(layer.size for layer in layers)
    if not layers:
        raise UserError(
            f"{path}: no layers found; a profile is a PipeDream graph.txt; or AICB's CSV, with the "
            "header comm_type,comm_group,msg_size,stage; or ASTRA-sim's text, of 12 fields a layer"
        )
    if not (total_ms and size):
        raise UserError(f"{path}: no layer has a time and parameters")
    buckets = []
    elapsed_ms, filled = sum(layer.forward_ms for layer in layers), 0.0
    for layer in reversed(layers):
        elapsed_ms += layer.backward_ms
        filled += layer.size
        if filled >= bucket_size:
            buckets.append((elapsed_ms / total_ms, filled / size))
            filled = 0.0
    if filled:
        buckets.append((1.0, filled / size))
    return Profile(total_ms / 1000, round(size), buckets)


def _layers_in_order(path: Path) -> list[_Layer]:
    layers: dict[str, _Layer] = {}
    inputs: dict[str, list[str]] = {}
    for number, line in enumerate(map(str.strip, read_text(path).lower().split("\n")), start=1):
        line = line.partition(" -- stage_id=")[0]  # which PipeDream's optimizer adds
        if edge := _EDGE.fullmatch(line):
            inputs.setdefault(edge[2], []).append(edge[1])
        elif layer := _LAYER.fullmatch(line):
            values = [re.search(rf"{name}=(\d+(?:\.\d*)?)(?:, |$)", layer[3]) for name in _FIELDS]
            if None in values:
                problem = f"{_FIELDS[values.index(None)]} must be a number like 1.5"
                raise UserError(f"{path}: line {number}: {problem}")
            if layer[1] in layers:
                raise UserError(f"{path}: line {number}: {layer[1]} has a line above; remove one")
            loads_data = layer[2].startswith("input")  # which a real job does in the background
            layers[layer[1]] = _Layer(*(0.0 if loads_data else float(v[1]) for v in values if v))
        elif re.match(r"node\d", line) or (layers and line[:1] not in "#"):
            raise UserError(f"{path}: line {number} is neither a layer nor an edge")
    try:
        graph = {name: inputs.get(name, []) for name in sorted(layers, key=lambda n: int(n[4:]))}
        return [layers[name] for name in graphlib.TopologicalSorter(graph).static_order()]
    except graphlib.CycleError as error:
        raise UserError(f"{path}: the edges form a cycle through {error.args[1][0]}") from None
    except KeyError as error:
        raise UserError(f"{path}: an edge names {error.args[0]}, which has no line") from None
