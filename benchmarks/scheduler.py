"""How long the scheduler takes over a start or a stop of a job that gets ceilings, as RDMA does."""

import random
import time
from collections.abc import Iterable, Sequence

import numpy as np

from mlcc.model import Demand, Topology, Transfer
from mlcc_lab.results import watch_steal
from mlcc_lab.simulator import Simulation
from mlcc_workloads.scenarios import JobSpec
from switch_emulator.policies import make_policy
from switch_emulator.scheduler import Ceilings

HOSTS, JOBS, RACK, PODS, LINK = 847, 200, 8, 3, 12.5e9
MODELS = ["resnet50", "vgg16", "vgg19", "inceptionv3", "gnmt", "bert", "gpt2"]


def cluster(copies: int) -> tuple[Topology, list[JobSpec]]:
    """Each job has 2 to 16 of the hosts near a random one. Uplinks are oversubscribed 2 to 1."""
    topology, jobs = Topology(), []
    for copy in range(copies):
        rng = random.Random(0)
        for i in range(HOSTS):
            rack, pod = f"{copy}/{i // RACK}", f"{copy}/{i // RACK * RACK * PODS // HOSTS}"
            topology.add_pod(pod, LINK * HOSTS / PODS / 4)
            topology.add_rack(rack, LINK * RACK / 2, pod)
            topology.add_host(f"h{copy}/{i}", LINK, rack)
        for i in range(JOBS):
            size = rng.choice([2, 2, 4, 4, 4, 8, 8, 16])
            first = rng.randrange(HOSTS - 2 * size)
            hosts = [
                f"h{copy}/{n}" for n in sorted(rng.sample(range(first, first + 2 * size), size))
            ]
            keys = {"model": rng.choice(MODELS), "start": f"{rng.random()}s", "jitter": 0.02}
            keys |= {"name": f"{copy}/{i}", "pattern": "ring"}
            jobs.append(JobSpec.model_validate({**keys, "hosts": hosts}))
    return topology, jobs


def event_times(copies: int) -> list[float]:
    """Simulates the cluster. Once jobs are learned, it times the scheduler on each demand."""
    simulation = Simulation(*cluster(copies), make_policy("mlcc"))
    scheduler, times = simulation._scheduler, []
    assert scheduler
    handle = scheduler.handle

    def timed(now: float, demands: Iterable[Demand], closed: Iterable[Transfer] = ()) -> Ceilings:
        if now < 3:
            return handle(now, demands, closed)
        ceilings: Ceilings = {}
        for demand in demands:
            start = time.perf_counter()
            ceilings |= handle(now, [demand])
            if not demand.progress.rate:  # a start or a stop; progress alone is cheaper
                times.append(time.perf_counter() - start)
        return ceilings

    scheduler.handle = timed  # type: ignore[method-assign]
    scheduler.plan = lambda now: iter(())  # type: ignore[method-assign]
    simulation.run(1, until_s=4)
    return times


def row(title: str, times: Sequence[float]) -> None:
    middle, tail = np.percentile(times, [50, 99]) * 1000
    print(f"| {title} | {len(times)} | {middle:.2f} | {tail:.2f} |", flush=True)


def main() -> None:
    stolen = watch_steal()
    print("| Case | Events | Median, ms | p99, ms |\n|---|---|---|---|")
    for copies in (1, 10):
        row(f"Scheduler, {HOSTS * copies} hosts, {JOBS * copies} jobs", event_times(copies))
    stolen("the benchmark")


if __name__ == "__main__":
    main()
