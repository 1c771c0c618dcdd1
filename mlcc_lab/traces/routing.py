"""Gives a trace's jobs their paths."""

from collections import defaultdict
from collections.abc import Sequence

from mlcc.model import Link, Topology
from mlcc_lab.simulator import chosen_routes, hashed_routes
from mlcc_lab.traces.sampling import Spanning
from mlcc_workloads.scenarios import JobSpec

ROUTINGS = ("hashed", "chosen", "crux")

USUAL_ROUTING = {"mlcc": "chosen", "crux": "crux"}
"""By policy. The others take what they hash to."""


class Router:
    def __init__(self, topology: Topology, kind: str, seed: int) -> None:
        self._topology, self._kind, self._seed = topology, kind, seed

    def start(self, spec: JobSpec, running: Sequence[Spanning]) -> Spanning:
        """MLCC chooses once, as it must over IPv4."""
        if self._kind == "hashed":
            return Spanning.of(
                spec, self._topology, hashed_routes(spec, self._topology, self._seed)
            )
        busy = defaultdict[Link, float](float)
        for job in running if self._topology.paths(spec.hosts[0]) > 1 else ():
            for link, share in job.load.items():
                busy[link] += share * job.burst_s / job.alone_s
        return Spanning.of(spec, self._topology, chosen_routes(spec, self._topology, busy))

    def revise(self, running: Sequence[Spanning]) -> dict[Spanning, Spanning]:
        """Crux chooses anew whenever a job comes or goes: the most GPU-intensive job first, and
        for each the least congested path (its section 4.1). Returns the jobs that move."""
        moved, busy = {}, defaultdict[Link, float](float)
        routed = [job for job in running if job.routes] if self._kind == "crux" else []
        for job in sorted(routed, key=lambda j: -len(j.spec.hosts) * j.spec.compute / j.burst_s):
            if (routes := chosen_routes(job.spec, self._topology, busy)) != job.routes:
                moved[job] = Spanning.of(job.spec, self._topology, routes)
        return moved
