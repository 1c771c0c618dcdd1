"""Plays a trace from one arrival or departure to the next. Jobs queue first come, first served."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlcc.model import PAYLOAD, JobName, Topology
from mlcc_lab.traces.placement import Advisers, Gpus, Placement
from mlcc_lab.traces.routing import Router
from mlcc_lab.traces.sampling import Sampler, Spanning
from mlcc_lab.traces.shapes import spec_of
from mlcc_lab.traces.traces import TraceJob
from switch_emulator.placement import Traffic, advise
from switch_emulator.policies import least_overlap
from switch_emulator.scheduler import Forecast


@dataclass(eq=False)
class Stay:
    """A job's time on the cluster."""

    job: TraceJob
    placement: Placement
    spanning: Spanning | None
    compute_s: float
    start_s: float
    left: float
    """Iterations."""
    end_s: float = math.inf
    lost_s: float = 0.0
    """To other jobs."""

    @property
    def alone_s(self) -> float:
        """Of an iteration, on its hosts and its latest paths."""
        return self.spanning.alone_s if self.spanning else self.compute_s

    @property
    def slowdown(self) -> float:
        return (held_s := self.end_s - self.start_s) / (held_s - self.lost_s)


def replay_trace(
    trace: Sequence[TraceJob],
    topology: Topology,
    gpus: Gpus,
    router: Router,
    sampler: Sampler,
    on_progress: Callable[[float], None],
) -> list[Stay]:
    now, waiting = 0.0, deque(trace)
    stays: list[Stay] = []
    running: list[Stay] = []

    def spanning() -> list[Spanning]:
        return [stay.spanning for stay in running if stay.spanning]

    def choose(free: list[str], count: int) -> list[str]:
        spec, rate = spec_of(waiting[0]), (topology.host_rate(free[0]) or 1.0) * PAYLOAD
        like = Traffic((spec.compute,), (spec.size * 2 * (1 - 1 / max(count, 2)) / rate,))
        return advise(topology, list(map(_forecast, spanning())), free, count, like).hosts

    def overlap(hosts: list[str]) -> float:
        new = router.start(spec_of(waiting[0], hosts), spanning())
        rivals = [job for job in spanning() if not job.load.keys().isdisjoint(new.load)]
        return least_overlap(list(map(_forecast, [new, *rivals])))

    while waiting or running:
        while waiting and waiting[0].arrival_s <= now:
            if not (placement := gpus.take(waiting[0].gpus, Advisers(choose, overlap))):
                break
            job = waiting.popleft()
            spec = spec_of(job, list(placement))
            # The GPUs of one host exchange gradients at no cost.
            routed = router.start(spec, spanning()) if len(placement) > 1 else None
            stays.append(Stay(job, placement, routed, spec.compute, now, job.iterations))
            running.append(stays[-1])
        moved = router.revise(spanning())
        for stay in running:
            stay.spanning = stay.spanning and moved.get(stay.spanning, stay.spanning)
        known = sampler.slowdowns(spanning())
        slowdowns = [known.get(stay.spanning, 1.0) if stay.spanning else 1.0 for stay in running]
        each_s = [
            stay.alone_s * slowdown for stay, slowdown in zip(running, slowdowns, strict=True)
        ]
        ends = [now + stay.left * time for stay, time in zip(running, each_s, strict=True)]
        arrivals = [waiting[0].arrival_s] if waiting and waiting[0].arrival_s > now else []
        before, now = now, min(ends + arrivals)
        for stay, time, end in zip(list(running), each_s, ends, strict=True):
            stay.left -= (now - before) / time
            stay.lost_s += (now - before) * (1 - stay.alone_s / time)
            if end <= now:
                stay.end_s = now
                running.remove(stay)
                gpus.give_back(stay.placement)
        on_progress((len(stays) - len(running)) / len(trace))
    return stays


def _forecast(job: Spanning) -> Forecast:
    gap_s, burst_s, load = job.spec.compute, job.burst_s, tuple(job.load.items())
    return Forecast(JobName(0, job.spec.name), 1.0, load, (gap_s,), (burst_s,), burst_s, gap_s, 0.0)
