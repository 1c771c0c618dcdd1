"""Turns a switch's status into jobs that the simulator can play, and into a scenario file."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from statistics import fmean, median

import tomli_w

from mlcc.model import EVERYONE, MAX_PATHS, SPREAD, Link, Topology, islands
from mlcc.rpc import switch_pb2
from mlcc_lab.results import Json
from mlcc_lab.simulator.simulation import Simulation
from mlcc_workloads.scenarios import Bucket, JobSpec
from switch_emulator.checks import Outlook, would_stay_steered
from switch_emulator.policies import make_policy

JITTER = 0.01
"""Agents do not measure it."""

ITERATIONS, WARM_UP = 30, 8
"""Of the simulation. Its agents learn the jobs and its switch plans during the first."""

MIN_SIMULATED_S = 12.0
"""That takes about 3 s, however short the iterations are."""

MIN_COMPUTE_S = 0.001


@dataclass(frozen=True)
class Observed:
    seen: switch_pb2.JobStatus
    spec: JobSpec


def observed_jobs(status: switch_pb2.Status) -> dict[int, Observed]:
    """The jobs that show a period between two hosts or more, by their index in the status."""
    names = Counter(job.name for job in status.jobs)
    return {
        i: Observed(
            job, _as_spec(job, job.name if names[job.name] == 1 else f"{job.user}/{job.name}")
        )
        for i, job in enumerate(status.jobs)
        if job.volume and job.period and len(_ends(job).keys() - {EVERYONE}) > 1
    }


def _exchange(job: switch_pb2.JobStatus) -> list[switch_pb2.TransferStatus]:
    return [transfer for transfer in job.transfers if transfer.volume and not transfer.side]


def _ends(job: switch_pb2.JobStatus) -> Counter[str]:
    return Counter(host for t in _exchange(job) for host in (t.source, t.destination))


def predict(status: switch_pb2.Status) -> Json:
    """What MLCC would save the jobs that contend: their periods now, against simulated ones.

    A group that the switch would leave alone, or stop steering, keeps its periods.
    """
    contended: dict[int, list[Link]] = {}
    for link in status.links:
        for i in link.jobs if link.contended and link.rate else ():
            contended.setdefault(i, []).append(link.name)
    observed = {i: job for i, job in observed_jobs(status).items() if i in contended}
    if not (jobs := list(observed.values())):
        return {"saving": 0.0, "jobs": []}
    simulation = Simulation(_topology(status), [job.spec for job in jobs], make_policy("mlcc"))
    outlooks = []
    for job, times in zip(jobs, simulation.run(ITERATIONS, until_s=MIN_SIMULATED_S), strict=True):
        period_s = fmean(times.iterations_s[len(times.iterations_s) * WARM_UP // ITERATIONS :])
        outlooks.append(Outlook(job.seen.weight, _sockets(job.seen), period_s / job.seen.period))
    steered: set[int] = set()
    for group in islands([contended[i] for i in observed]):
        has_rule = any(simulation.is_steered(jobs[i].spec.name) for i in group)
        if has_rule and would_stay_steered([outlooks[i] for i in group]):
            steered.update(group)
    entries: list[Json] = []
    for i, job in enumerate(jobs):
        slower = outlooks[i].slower if i in steered else 1.0
        figures = {"period": round(slower * job.seen.period, 6), "saving": round(1 - slower, 4)}
        entries.append(
            {"name": job.seen.name, "user": job.seen.user, "steered": i in steered, **figures}
        )
    return {"saving": round(fmean(entry["saving"] for entry in entries), 4), "jobs": entries}


def _sockets(job: switch_pb2.JobStatus) -> int:
    """To one peer."""
    exchange = [transfer for transfer in job.transfers if not transfer.side]
    peers = max(len({transfer.source for transfer in exchange}) - 1, 1)
    return max(1, *(t.sockets // (peers if t.destination == EVERYONE else 1) for t in exchange))


def scenario_text(status: switch_pb2.Status) -> str:
    """A scenario has like racks and no pods, so racks are padded and take their median rates."""
    jobs, topology = [job.spec for job in observed_jobs(status).values()], _topology(status)
    racks: dict[str, list[str]] = {}
    for host in sorted({host for job in jobs for host in job.all_hosts}):
        racks.setdefault(topology.place(host)[0], []).append(host)
    links = [link.rate for link in status.links if link.name.startswith("host/") and link.rate]
    uplinks = [link.rate for link in status.links if link.name.startswith("rack/")]
    if not uplinks:
        racks = {"": [host for hosts in racks.values() for host in hosts]}
    width = max(map(len, racks.values()))
    names = {
        host: f"h{rack * width + place + 1}"
        for rack, hosts in enumerate(racks.values())
        for place, host in enumerate(hosts)
    }
    network: Json = {
        "hosts": width * len(racks),
        "link": f"{median(links or uplinks) * 8e-9:g}Gbit",
    }
    if len(racks) > 1:
        network |= {"racks": len(racks), "uplink": f"{median(uplinks) * 8e-9:g}Gbit"}
    if status.classes:
        network["queues"] = len(status.classes)
    legend = "".join(f"# {name} is {json.dumps(host)}\n" for host, name in names.items())
    tables = [f"[[job]]\n{tomli_w.dumps(_as_table(job, names))}" for job in jobs]
    return "\n".join([legend, tomli_w.dumps({"network": network}), *tables])


def _as_table(job: JobSpec, names: dict[str, str]) -> Json:
    table: Json = {"name": job.name, "pattern": job.pattern, "hosts": [names[h] for h in job.hosts]}
    if job.server:
        table["server"] = names[job.server]
    if job.steps:
        table["steps"] = [
            [f"{wait_s * 1000:.1f}ms", f"{size / 1e6:g}MB"] for wait_s, size in job.steps
        ]
    else:
        table |= {"compute": f"{job.compute * 1000:.1f}ms", "size": f"{job.size / 1e6:g}MB"}
    return table | job.model_dump(include={"sockets", "jitter", "weight", "spread"})


def _as_spec(job: switch_pb2.JobStatus, name: str) -> JobSpec:
    """A star is a parameter server, a full mesh an all-to-all, and anything else a ring."""
    transfers, ends = _exchange(job), _ends(job)
    is_merged = ends.pop(EVERYONE, 0) > 1
    hub, count = ends.most_common(1)[0]
    pushes = [t for t in transfers if t.destination == hub]
    pulls = [t for t in transfers if t.source == hub]
    if len(ends) > 2 and count == len(transfers) and pushes and pulls:
        shape: Json = {"pattern": "ps", "server": hub, "hosts": sorted(set(ends) - {hub})}
        size = fmean(t.volume for t in transfers if t.destination != EVERYONE)
        # Each side's silence spans the compute and the other side's burst.
        compute_s = min(t.gap for t in pushes) - max(t.period - t.gap for t in pulls)
    else:
        shape = {"pattern": "ring", "hosts": _in_ring_order(transfers, sorted(ends))}
        size = job.volume * len(ends) / (2 * (len(ends) - 1))
        pairs = {(t.source, t.destination) for t in transfers}
        if is_merged or (len(ends) > 2 and len(pairs) == math.perm(len(ends), 2)):
            shape["pattern"], size = "all-to-all", 2 * size
        compute_s = median(transfer.gap for transfer in transfers)
        if len(job.phases.sizes) > 1:
            phases = zip(job.phases.silences, job.phases.sizes, strict=True)
            scale = size / sum(job.phases.sizes)
            shape["steps"] = [
                Bucket(wait_s, max(1, round(part * scale))) for wait_s, part in phases
            ]
    return JobSpec.model_construct(  # unchecked, since host names are the cluster's own
        name=name[:256],
        compute=max(compute_s, MIN_COMPUTE_S),
        size=max(1, round(size)),
        sockets=min(max(1, *(transfer.sockets for transfer in transfers)), 256),
        jitter=JITTER,
        spread=SPREAD if job.phases.varies else 0.0,
        weight=job.weight,
        **shape,
    )


def _in_ring_order(transfers: list[switch_pb2.TransferStatus], hosts: list[str]) -> list[str]:
    following = {t.source: t.destination for t in sorted(transfers, key=lambda t: t.volume)}
    order = [hosts.pop(0)]
    while hosts:
        wanted = following.get(order[-1])
        order.append(hosts.pop(hosts.index(wanted) if wanted in hosts else 0))
    return order


def _topology(status: switch_pb2.Status) -> Topology:
    rates = {link.name: link.rate for link in status.links if link.rate}
    fastest, topology = max(rates.values(), default=1.0), Topology(classes=tuple(status.classes))

    other_nics = {name.rsplit("/", 2)[0]: rate for name, rate in rates.items() if "host/" in name}

    def rate(node: str) -> float:
        """A link of unknown rate is taken to limit nothing."""
        numbers = range(1, MAX_PATHS + 1) if node.startswith("rack/") else ()
        paths = sum(rates.get(f"{node}/{number}/up", 0.0) for number in numbers)
        own = rates.get(f"{node}/up") or rates.get(f"{node}/down") or paths
        return own or other_nics.get(node) or fastest * 1000

    for host in status.hosts:
        if host.pod:
            topology.add_pod(host.pod, rate(f"pod/{host.pod}"))
        if host.rack:
            topology.add_rack(host.rack, rate(f"rack/{host.rack}"), host.pod or None)
        topology.add_host(host.name, rate(f"host/{host.name}"), host.rack or None)
    for host_name in {t.destination for job in status.jobs for t in job.transfers} - {EVERYONE}:
        topology.add_host(host_name, rate(f"host/{host_name}"))
    return topology
