"""Compare policies on a cluster's job trace, in simulation."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from mlcc.config import argument
from mlcc.model import Topology, UserError, parse_count, printable
from mlcc.schema import load_topology
from mlcc_lab.commands.progress import stage
from mlcc_lab.results import FORMAT_VERSION, Json, parse_algorithms, print_table
from mlcc_lab.traces import (
    KINDS,
    ROUTINGS,
    SHAPES,
    UNNAMED,
    USUAL_ROUTING,
    Gpus,
    Router,
    Sampler,
    Stay,
    parse_shapes,
    parse_stand_in,
    read_trace,
    replay_trace,
    with_load,
    with_shapes,
)
from switch_emulator.policies import NAMES, add_policy_arguments, make_policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "trace",
        type=Path,
        metavar="TRACE",
        help="from sacct, or in the form of Gavel, ElasticFlow, Helios or Acme",
    )
    parser.add_argument(
        "--topology", type=Path, required=True, metavar="FILE", help="see mlcc import topology"
    )
    parser.add_argument(
        "--algorithms",
        default="fair,mlcc",
        metavar="A,B",
        help=f"of {', '.join(NAMES)} (default: %(default)s)",
    )
    parser.add_argument(
        "--placement",
        choices=KINDS,
        default="packed",
        help="on the fewest hosts (the default), a quarter of each, or as MLCC or CASSINI would",
    )
    parser.add_argument(
        "--paths",
        choices=ROUTINGS,
        help="who picks among parallel uplinks (default: each algorithm's own way)",
    )
    parser.add_argument(
        "--shapes",
        type=argument(parse_shapes),
        default="ring",
        metavar="A,B",
        help=f"each job gets one of these at random: {', '.join(SHAPES)}, or all (default: ring)",
    )
    parser.add_argument(
        "--scale-gpus", type=argument(parse_count), default=1, metavar="N", help="of every job"
    )
    parser.add_argument(
        "--load",
        type=argument(_parse_load),
        metavar="SHARE",
        help="stretch the arrivals to keep this share of the GPUs busy, like 0.8",
    )
    parser.add_argument(
        "--model",
        type=argument(parse_stand_in),
        action="append",
        default=[],
        metavar="[NAME=]MODEL",
        help="the catalogue's model for a job type or name, or for all that are unknown",
    )
    parser.add_argument(
        "--gpus-per-host", type=argument(parse_count), default=8, metavar="N", help="(default: 8)"
    )
    parser.add_argument(
        "--audit",
        type=argument(parse_count),
        metavar="N",
        help="simulate N random stretches at length, and give the error of their estimates",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the sampling (default: 0)")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    add_policy_arguments(parser)


def run(args: argparse.Namespace) -> int:
    names = parse_algorithms(args.algorithms, NAMES)
    trace, notes = read_trace(args.trace, dict(args.model))
    topology = _load_topology(args.topology)
    gpus = Gpus(topology, args.gpus_per_host, args.placement)
    trace = [replace(job, gpus=job.gpus * args.scale_gpus) for job in trace]
    if too_large := [job for job in trace if job.gpus > gpus.largest_job]:
        largest = max(too_large, key=lambda job: job.gpus)
        problem = (
            f"job {largest.name} needs {largest.gpus} GPUs, and a {args.placement} job can have "
            f"{gpus.largest_job}; use a larger topology, or raise --gpus-per-host"
        )
        if 2 * len(too_large) > len(trace):
            raise UserError(printable(f"{args.trace}: {problem}"))
        notes.append(f"left out: jobs that are too large ({len(too_large):,}): {problem}")
        trace = [job for job in trace if job.gpus <= gpus.largest_job]
    if assumed := sum(job.is_assumed for job in trace):
        notes.append(f"{assumed} jobs name no model, and count as {UNNAMED}; see --model")
    for note in notes:
        print(printable(note), file=sys.stderr)
    trace = with_shapes(trace, args.shapes, args.seed)
    total = args.gpus_per_host * sum(map(len, topology.hosts_by_rack().values()))
    try:
        trace = with_load(trace, total, args.load) if args.load else trace
    except ValueError as error:
        raise UserError(f"{args.trace}: {error}") from None
    runs = []
    for name in names:
        sampler = Sampler(topology, partial(make_policy, name, args), args.seed)
        paths = args.paths or USUAL_ROUTING.get(name, "hashed")
        with stage(f"{args.trace.stem} under {name}, simulated") as show:
            stays = replay_trace(
                trace, topology, gpus, Router(topology, paths, args.seed), sampler, show
            )
            runs.append(_summarise(name, stays, total) | {"paths": paths})
            runs[-1]["simulated_stretches"] = sampler.simulations
            if args.audit and (pairs := sampler.audit(args.audit)):
                whole = sum(truth for _, truth in pairs)
                runs[-1]["sampling_bias"] = round(sum(a - b for a, b in pairs) / whole, 4)
                runs[-1]["sampling_error"] = round(sum(abs(a - b) for a, b in pairs) / whole, 4)

    if args.json:
        about = {"trace": args.trace.stem, "placement": args.placement, "simulated": True}
        print(json.dumps({"version": FORMAT_VERSION, **about, "notes": notes, "runs": runs}))
    else:
        title = f"{args.trace.stem}, {args.placement}, simulated: slowdown of jobs that span hosts"
        columns = [
            "algorithm",
            "mean",
            "worst job",
            "p99",
            "by GPUs",
            "mean completion",
            "GPUs busy",
        ]
        columns += ["sampling error"] if args.audit else []
        print_table(title, columns, [_row(run)[: len(columns)] for run in runs])
    return 0


def _parse_load(text: str) -> float:
    with suppress(ValueError):
        if 0 < (load := float(text.strip().rstrip("%")) / (100 if "%" in text else 1)) <= 2:
            return load
    raise ValueError(f"{text!r} must be a share above 0 and up to 2, like 0.8 or 80%")


def _load_topology(path: Path) -> Topology:
    topology = load_topology(path)
    for hosts in topology.hosts_by_rack().values():
        for host in hosts:
            if topology.host_rate(host) is None:
                raise UserError(f'{path}: link: is missing for {host!r}; add link = "100Gbit"')
    return topology


def _summarise(algorithm: str, stays: Sequence[Stay], all_gpus: int) -> Json:
    slowdowns = [stay.slowdown for stay in stays if stay.spanning] or [1.0]
    gpus = [stay.job.gpus for stay in stays if stay.spanning] or [1]
    computed = sum(stay.job.gpus * stay.job.iterations * stay.compute_s for stay in stays)
    held = sum(stay.job.gpus * (stay.end_s - stay.start_s) for stay in stays)
    first, last = min(s.start_s for s in stays), max(s.job.arrival_s for s in stays)
    busy = sum(s.job.gpus * max(0.0, min(s.end_s, last) - s.start_s) for s in stays)
    return {
        "algorithm": algorithm,
        "mean_slowdown": round(fmean(slowdowns), 4),
        "worst_slowdown": round(max(slowdowns), 4),
        "p99_slowdown": round(float(np.percentile(slowdowns, 99)), 4),
        "gpu_weighted_slowdown": round(fmean(slowdowns, gpus), 4),
        "gpu_utilisation": round(computed / held, 4),
        "lost_gpu_hours": round(sum(stay.job.gpus * stay.lost_s for stay in stays) / 3600, 3),
        "held_gpu_hours": round(held / 3600, 3),
        "cluster_busy": round(busy / all_gpus / (last - first), 4) if last > first else 0.0,
        "mean_queueing_s": round(fmean(stay.start_s - stay.job.arrival_s for stay in stays), 3),
        "mean_completion_s": round(fmean(stay.end_s - stay.job.arrival_s for stay in stays), 3),
        "jobs": [
            {
                "name": stay.job.name,
                "model": stay.job.model,
                "shape": stay.job.shape,
                "hosts": len(stay.placement),
                "alone_s": round(stay.alone_s, 6),
                "slowdown": round(stay.slowdown, 4),
                "arrival_s": stay.job.arrival_s,
                "start_s": round(stay.start_s, 3),
                "end_s": round(stay.end_s, 3),
            }
            for stay in stays
        ],
    }


def _row(run: Json) -> list[str]:
    error = f"{run.get('sampling_error', 0):.1%}, bias {run.get('sampling_bias', 0):+.1%}"
    slowdowns = [
        f"{run[f'{kind}_slowdown']:.3f}" for kind in ("mean", "worst", "p99", "gpu_weighted")
    ]
    times = [f"{run['mean_completion_s'] / 3600:.2f} h", f"{run['gpu_utilisation']:.1%}"]
    return [run["algorithm"], *slowdowns, *times, error]
