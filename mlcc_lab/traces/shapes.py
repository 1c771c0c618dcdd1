"""Makes a trace's jobs like today's: their shapes, their sizes, and their load on a cluster."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace

from mlcc.model import parse_duration, parse_size, suggest
from mlcc_lab.traces.traces import TraceJob
from mlcc_workloads.scenarios import JobSpec, catalogue

SHAPES = ("ring", "sharded", "experts", "pipeline")

JITTER = 0.02

PARTS = 3
"""Of a pass. Real models have tens of layers, but each burst costs the simulation its time."""


def parse_shapes(text: str) -> list[str]:
    shapes = [shape.strip().lower() for shape in text.split(",")]
    for shape in (shape for shape in shapes if shape not in (*SHAPES, "all")):
        raise ValueError(f"unknown shape {shape!r}; {suggest(shape, [*SHAPES, 'all'])}")
    return list(SHAPES) if "all" in shapes else shapes


def with_shapes(trace: Sequence[TraceJob], shapes: Sequence[str], seed: int) -> list[TraceJob]:
    rng = random.Random(seed)
    return [replace(job, shape=rng.choice(shapes)) for job in trace]


def spec_of(job: TraceJob, hosts: Sequence[str] = ("h1", "h2")) -> JobSpec:
    """Every shape computes for as long as the model does, and sends in proportion to its size."""
    keys: dict[str, object] = {"name": job.name, "pattern": "ring", "jitter": JITTER}
    model = catalogue()[job.model]
    compute_s, size = parse_duration(model["compute"]) / PARTS, parse_size(model["size"]) / PARTS

    def steps(*parts: tuple[float, float]) -> dict[str, object]:
        return {"steps": [[f"{compute_s * t:f}s", f"{size * s:.0f}B", PARTS] for t, s in parts]}

    shapes: dict[str, dict[str, object]] = {
        "ring": {"model": job.model},
        "sharded": steps((1 / 3, 0.5), (2 / 3, 1)),  # a gather; then a gather and a scatter
        "experts": steps((1, 1)) | {"pattern": "all-to-all", "spread": 0.3},
        "pipeline": steps((1, 0.25)) | {"pattern": "pipeline"},
    }
    spec = JobSpec.model_validate({**keys, **shapes[job.shape], "hosts": ["h1", "h2"]})
    # Set afterwards, since a scenario's host names are folded to lower case and these are not.
    return spec.model_copy(update={"hosts": list(hosts), "model": job.model})


def with_load(trace: Sequence[TraceJob], gpus: int, load: float) -> list[TraceJob]:
    """Scales the arrivals so that, if none waited or was slowed, jobs would hold that share of the
    GPUs from the first arrival to the last. A ValueError says that they cannot."""
    first, span_s = trace[0].arrival_s, trace[-1].arrival_s - trace[0].arrival_s
    compute_s = {name: parse_duration(model["compute"]) for name, model in catalogue().items()}

    def busy(scale: float) -> float:
        left_s = [(span_s - job.arrival_s + first) * scale for job in trace]
        held_s = [job.iterations * compute_s[job.model] for job in trace]
        held = sum(job.gpus * min(a, b) for job, a, b in zip(trace, left_s, held_s, strict=True))
        return held / (gpus * span_s * scale)

    low, high = 1e-9, 1e9
    if not span_s or busy(low) < load:
        raise ValueError(f"its jobs cannot keep {gpus} GPUs that busy; raise --scale-gpus")
    while high / low > 1.001:
        low, high = (mid, high) if busy(mid := math.sqrt(low * high)) > load else (low, mid)
    return [replace(job, arrival_s=(job.arrival_s - first) * low) for job in trace]
