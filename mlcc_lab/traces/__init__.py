"""Reads cluster traces, layouts and model profiles, and plays a trace through the simulator."""

from mlcc_lab.traces.collectives import read_collectives
from mlcc_lab.traces.layouts import read_layout
from mlcc_lab.traces.pipedream import read_profile
from mlcc_lab.traces.placement import KINDS, Gpus
from mlcc_lab.traces.replay import Stay, replay_trace
from mlcc_lab.traces.routing import ROUTINGS, USUAL_ROUTING, Router
from mlcc_lab.traces.sampling import Sampler
from mlcc_lab.traces.shapes import SHAPES, parse_shapes, with_load, with_shapes
from mlcc_lab.traces.traces import UNNAMED, parse_stand_in, read_trace

__all__ = [
    "KINDS",
    "ROUTINGS",
    "SHAPES",
    "UNNAMED",
    "USUAL_ROUTING",
    "Gpus",
    "Router",
    "Sampler",
    "Stay",
    "parse_shapes",
    "parse_stand_in",
    "read_collectives",
    "read_layout",
    "read_profile",
    "read_trace",
    "replay_trace",
    "with_load",
    "with_shapes",
]
