"""Times placement advice on 10,000 hosts, of which 2,000 rings hold four fifths."""

import random
import time
from collections import Counter
from itertools import pairwise

from mlcc.model import Topology
from switch_emulator.placement import Traffic, advise
from switch_emulator.scheduler import Forecast

HOSTS, PER_RACK, PER_POD, JOBS = 10_000, 16, 512, 2000


def main() -> None:
    topology, rng = Topology(), random.Random(1)
    hosts = [f"gpu{n}" for n in range(HOSTS)]
    for n, host in enumerate(hosts):
        topology.add_pod(pod := str(n // PER_POD), PER_POD / 9)
        topology.add_rack(rack := str(n // PER_RACK), PER_RACK / 3, pod)
        topology.add_host(host, 1.0, rack)
    rng.shuffle(hosts)
    running = []
    for i in range(JOBS):
        ring, duty = hosts[4 * i : 4 * i + 4], rng.uniform(0.1, 0.6)
        links = Counter(n for hop in pairwise([*ring, ring[0]]) for n in topology.path(*hop))
        load = tuple((link, count / topology.capacity[link]) for link, count in links.items())
        running.append(Forecast(str(i), 1.0, load, (1 - duty,), (duty,), duty, 1 - duty, 0.0))
    print("| Hosts wanted | Beside the rings, ms | All hosts free, ms |\n|---|---|---|")
    for count in (4, 64, 1024):
        times_ms = []
        for jobs, free in ((running, hosts[4 * JOBS :]), ([], hosts)):
            start = time.perf_counter()
            advise(topology, jobs, free, count, Traffic())
            times_ms.append(f"{(time.perf_counter() - start) * 1000:.0f}")
        print(f"| {count} | {' | '.join(times_ms)} |")


if __name__ == "__main__":
    main()
