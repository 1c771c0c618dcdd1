"""Plays a trace from one arrival or departure to the next. Jobs queue first come, first served."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlcc.model import PAYLOAD, Topology
from mlcc_lab.traces.placement import Gpus, Placement
from mlcc_lab.traces.sampling import Ring, Sampler
from mlcc_lab.traces.traces import TraceJob
from mlcc_workloads.scenarios import JobSpec
from switch_emulator.placement import Traffic, advise
from switch_emulator.scheduler import Forecast

JITTER = 0.02


@dataclass(eq=False)
class Stay:
    """A job's time on the cluster."""

    job: TraceJob
    placement: Placement
    ring: Ring | None
    compute_s: float
    alone_s: float
    start_s: float
    left: float
    """Iterations."""
    end_s: float = math.inf

    @property
    def iteration_s(self) -> float:
        return (self.end_s - self.start_s) / self.job.iterations


def replay_trace(
    trace: Sequence[TraceJob],
    topology: Topology,
    gpus: Gpus,
    sampler: Sampler,
    on_progress: Callable[[float], None],
) -> list[Stay]:
    now, waiting = 0.0, deque(trace)
    stays: list[Stay] = []
    running: list[Stay] = []

    def adviser(free: list[str], count: int) -> list[str]:
        spec, rate = _spec(waiting[0]), (topology.host_rate(free[0]) or 1.0) * PAYLOAD
        like = Traffic((spec.compute,), (spec.size * 2 * (1 - 1 / max(count, 2)) / rate,))
        rivals = [_forecast(stay.ring) for stay in running if stay.ring]
        return advise(topology, rivals, free, count, like).hosts

    while waiting or running:
        while waiting and waiting[0].arrival_s <= now:
            if not (placement := gpus.take(waiting[0].gpus, adviser)):
                break
            stays.append(_start(waiting.popleft(), placement, topology, now))
            running.append(stays[-1])
        slowdowns = sampler.slowdowns([stay.ring for stay in running if stay.ring])
        each_s = [s.alone_s * (slowdowns.get(s.ring, 1.0) if s.ring else 1.0) for s in running]
        ends = [now + stay.left * time for stay, time in zip(running, each_s, strict=True)]
        arrivals = [waiting[0].arrival_s] if waiting and waiting[0].arrival_s > now else []
        before, now = now, min(ends + arrivals)
        for stay, time, end in zip(list(running), each_s, ends, strict=True):
            stay.left -= (now - before) / time
            if end <= now:
                stay.end_s = now
                running.remove(stay)
                gpus.give_back(stay.placement)
        on_progress((len(stays) - len(running)) / len(trace))
    return stays


def _spec(job: TraceJob) -> JobSpec:
    keys = {"name": job.name, "model": job.model, "pattern": "ring", "jitter": JITTER}
    return JobSpec.model_validate({**keys, "hosts": ["h1", "h2"]})


def _forecast(ring: Ring) -> Forecast:
    gap_s, burst_s, load = ring.spec.compute, ring.burst_s, tuple(ring.load.items())
    return Forecast(ring.spec.name, 1.0, load, (gap_s,), (burst_s,), burst_s, gap_s, 0.0)


def _start(job: TraceJob, placement: Placement, topology: Topology, now: float) -> Stay:
    """The GPUs of one host exchange gradients at no cost."""
    spec = _spec(job)
    if len(placement) == 1:
        return Stay(job, placement, None, spec.compute, spec.compute, now, job.iterations)
    # Set afterwards, since a scenario's host names are folded to lower case and these are not.
    ring = Ring.of(spec.model_copy(update={"hosts": list(placement)}), topology)
    return Stay(job, placement, ring, spec.compute, ring.alone_s, now, job.iterations)
