"""The path that each of a job's sockets takes: as switches hash it, or as the switch chooses."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator

from mlcc.model import MAX_PEERS, PAYLOAD, JobName, Link, Topology, Transfer
from mlcc_workloads.scenarios import JobSpec, nic_name
from switch_emulator.placement import choose_paths, path_links, paths_filled

Routes = dict[Transfer, list[int]]
"""For each transfer that has a choice, its sockets' paths."""


def is_merged(job: JobSpec) -> bool:
    return job.pattern == "all-to-all" and len(job.hosts) - 1 > MAX_PEERS


def hashed_routes(job: JobSpec, topology: Topology, seed: int) -> Routes:
    rng = random.Random(f"{seed}/{job.name}")
    return {
        key: [rng.randint(1, paths) for _ in range(job.sockets)]
        for key, paths in _choices(job, topology)
    }


def chosen_routes(job: JobSpec, topology: Topology, busy: defaultdict[Link, float]) -> Routes:
    """`busy` has the share of the time that each path is taken. The job's own is added to it."""
    routes, rate = Routes(), (topology.host_rate(job.hosts[0]) or 1.0) * PAYLOAD * len(job.nics)
    peers = len(job.hosts) - 1 if job.pattern == "all-to-all" else 1
    duty = job.size / rate / (job.size / rate + job.compute)
    for key, paths in _choices(job, topology):
        options = range(1, paths + 1)
        numbers = choose_paths(topology, key, options, busy.__getitem__, job.sockets)
        routes[key] = [numbers[i % len(numbers)] for i in range(job.sockets)]
        fullest = routes[key].count(numbers[0])
        share = duty * min(1 / fullest, paths_filled(topology, key) / job.sockets) / peers
        for link in (link for number in routes[key] for link in path_links(topology, key, number)):
            busy[link] += share
    return routes


def all_routes(
    jobs: Iterable[JobSpec], topology: Topology, seed: int, *, chosen: bool
) -> dict[str, Routes]:
    """By job. Those that start first choose first."""
    busy = defaultdict[Link, float](float)
    return {
        job.name: chosen_routes(job, topology, busy)
        if chosen and not job.cross
        else hashed_routes(job, topology, seed)
        for job in sorted(jobs, key=lambda job: job.start)
    }


def _choices(job: JobSpec, topology: Topology) -> Iterator[tuple[Transfer, int]]:
    if is_merged(job) or topology.paths(job.hosts[0]) == 1:
        return
    ends = dict.fromkeys(send[:2] for step in job.exchange(len(job.hosts))[:2] for send in step)
    for src, dst in ends:
        for nics in ((nic, nic) for nic in map(nic_name, job.nics)):
            if (paths := topology.paths(src, dst, nics)) > 1:
                yield Transfer(JobName(0, job.name), src, dst, nics=nics), paths
