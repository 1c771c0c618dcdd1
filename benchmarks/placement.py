"""Times placement advice for 10,000 hosts: by itself, from a real switch, and as a command."""

import asyncio
import random
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from statistics import median

import uvloop
from parts import run_parts
from scale import MLCC, SETTLING_S, Switch, running

from mlcc.model import JobName, Topology
from switch_emulator.placement import Traffic, advise
from switch_emulator.scheduler import Forecast

HOSTS, PER_RACK, PER_POD, JOBS = 10_000, 16, 512, 2000
BUSY, RUNS = 4 * JOBS, 15


def timed(action: Callable[[], object], pause_s: float = 0.0) -> str:
    times_ms = []
    for _ in range(RUNS):
        time.sleep(pause_s)
        start = time.perf_counter()
        action()
        times_ms.append((time.perf_counter() - start) * 1000)
    return f"median {median(times_ms):.0f} ms, at most {max(times_ms):.0f}"


def advice() -> Iterator[str]:
    """Rings of four, on hosts drawn at random, so that every uplink has rivals."""
    topology, rng = Topology(), random.Random(1)
    hosts = [f"gpu{n}" for n in range(HOSTS)]
    for n, host in enumerate(hosts):
        topology.add_pod(pod := str(n // PER_POD), PER_POD / 9)
        topology.add_rack(rack := str(n // PER_RACK), PER_RACK / 3, pod)
        topology.add_host(host, 1.0, rack)
    rng.shuffle(hosts)
    jobs = []
    for i in range(JOBS):
        ring, duty = hosts[4 * i : 4 * i + 4], rng.uniform(0.1, 0.6)
        links = Counter(n for hop in pairwise([*ring, ring[0]]) for n in topology.path(*hop))
        load = tuple((link, count / topology.capacity[link]) for link, count in links.items())
        jobs.append(
            Forecast(JobName(0, str(i)), 1.0, load, (1 - duty,), (duty,), duty, 1 - duty, 0.0)
        )
    for count in (4, 64, 1024):
        ask = partial(advise, topology, jobs, hosts[BUSY:], count, Traffic())
        yield f"{count} hosts beside {JOBS} jobs: {timed(ask)}"


def commands() -> Iterator[str]:
    """Each asks for 64 hosts. Python with gRPC alone shows how fast the machine is."""

    async def beside_agents() -> list[str]:
        async with running(HOSTS, BUSY) as (switch, _):
            await asyncio.sleep(SETTLING_S)
            return await asyncio.to_thread(list, time_commands(switch, f"h[{BUSY}-{HOSTS - 1}]"))

    yield from (f"Beside {BUSY} mock agents, {line}" for line in uvloop.run(beside_agents()))


def time_commands(run: Switch, free: str) -> Iterator[str]:
    [advice] = re.findall(r"advice is on (\S+)", run.log)
    place = [*MLCC, "place", "--count=64", f"--free={free}"]
    switch = [f"--switch={run.address}", f"--tls={run.folder}/operator"]
    curl = ["curl", "-fs", "--noproxy", "*", "--connect-to", f"::{advice}"]
    for flag, name in (("--cacert", "ca"), ("--cert", "cert"), ("--key", "key")):
        curl += [flag, f"{run.folder}/operator/{name}.pem"]
    cases = {
        "Slurm's plugin's curl": [*curl, "-d", free, "https://mlcc-switch/slurm?count=64"],
        "`mlcc place`": [*place, *switch],
        "`mlcc place --topology`": [*place, f"--topology={run.folder}/topology.toml"],
        "`import grpc`": [sys.executable, "-c", "import grpc"],
    }
    for name, command in cases.items():
        yield f"{name}: {timed(partial(subprocess.check_output, command), pause_s=0.5)}"


if __name__ == "__main__":
    run_parts(__doc__, advice, commands)
