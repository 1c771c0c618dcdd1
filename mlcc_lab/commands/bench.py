"""Compare algorithms on real TCP: replay a scenario's jobs on the testbed under each in turn."""

import argparse
import math
import random
import sys
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from mlcc.config import argument, check_writable
from mlcc.model import UserError, parse_count, parse_duration
from mlcc_lab.commands.extras import check_can_draw
from mlcc_lab.commands.progress import stage
from mlcc_lab.results import (
    ITERATIONS,
    WARM_UP,
    JobTimes,
    Json,
    Result,
    Run,
    add_run_arguments,
    deliver,
    playing_order,
    summarise_repeats,
    summarise_run,
    timelines,
    watch_steal,
)
from mlcc_lab.simulator import alone_s
from mlcc_lab.testbed import (
    ENDLESS,
    RDMA_CHOICES,
    check_machine,
    owned_testbed,
    parse_choice,
    parse_rdma_choice,
    replay,
)
from mlcc_workloads.launch import TEMPLATES, check_installed, parse_flags
from mlcc_workloads.scenarios import JobSpec, Network, Scenario, find_scenario, load_scenario

ALONE_ITERATIONS = 15
"""Alone, iterations differ by little more than their jitter. With much of it, all are run."""

MAX_REPEATS = 1000
TCP_CHOICES = "cubic,bbr,mlcc"


class Length(NamedTuple):
    """A run ends with whichever comes first."""

    iterations: int
    duration_s: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, TCP_CHOICES)
    parser.set_defaults(iterations=None)
    parser.add_argument(
        "--duration",
        type=argument(parse_duration),
        metavar="TIME",
        help="how long each run lasts, in place of --iterations (default: twice --warm-up)",
    )
    parser.add_argument(
        "--warm-up",
        type=argument(partial(parse_duration, allow_zero=True)),
        default=0.0,
        metavar="TIME",
        help="count nothing from this first part of each run, like 10s",
    )
    parser.add_argument(
        "--repeats",
        type=argument(_parse_repeats),
        metavar="N",
        help="play each algorithm N times, with random start offsets, and give 95%% intervals",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="of the repeats' offsets (default: %(default)s)"
    )
    parser.add_argument(
        "--picture", type=Path, metavar="FILE.png", help="draw who used the most shared link when"
    )


def run(args: argparse.Namespace) -> int:
    path = find_scenario(args.scenario)
    scenario, length = load_scenario(path, queues=args.queues), _length(args)
    is_rdma = scenario.network.rdma
    names = [name.strip() for name in args.algorithms.split(",")]
    if is_rdma and args.algorithms == TCP_CHOICES:
        names = list(RDMA_CHOICES)
    algorithms = list(map(parse_rdma_choice if is_rdma else parse_choice, names))
    check_writable(args.picture, args.save)
    real = [(job, TEMPLATES[job.template]) for job in scenario.jobs if job.template]
    if args.picture:
        check_can_draw()
    if args.picture and real:
        raise UserError("--picture needs replayed jobs; a template's traffic is not recorded")
    if is_rdma and (real or args.picture):
        raise UserError("with network.rdma, jobs must be replayed, and there is no --picture")
    for job, template in real:
        check_installed(template, parse_flags(template, job.template_flags).model)
    check_machine(scenario.network)

    repeats = offset_jobs(scenario, args.repeats, args.seed) if args.repeats else [scenario.jobs]
    alone, stolen_alone = _measure_alone(scenario, length)
    usual_s = {name: times.steady_mean_s for name, times in alone.items()}
    runs, played = [], []
    for repeat, i in playing_order(len(names), len(repeats)):
        title = f"{path.stem} under {names[i]}"
        title += f", repeat {repeat + 1} of {args.repeats}" if args.repeats else ""
        with stage(title) as show, owned_testbed() as testbed:
            testbed.build(scenario.network, algorithms[i])
            stolen = watch_steal()
            times, arrivals = replay(
                testbed, repeats[repeat], length.iterations, show, duration_s=length.duration_s
            )
            extras: Json = {"cpu_stolen": max(stolen(names[i]), stolen_alone)}
        runs.append(summarise_run(names[i], times, usual_s, args.warm_up))
        extras["repeat"] = repeat if args.repeats else None
        extras["timelines"] = [] if real or is_rdma else timelines(scenario, times, arrivals)
        played.append((names[i], times, extras))

    usual_s |= {
        job.name: matched_alone_s(alone[job.name], runs)
        for job in scenario.jobs
        if job.varies and not job.cross
    }
    runs = [
        summarise_run(name, times, usual_s, args.warm_up).model_copy(update=extras)
        for name, times, extras in played
    ]
    more: Json = {"warm_up_s": args.warm_up or None}
    if args.repeats:
        summary = summarise_repeats(runs, args.repeats)
        more |= {"repeats": args.repeats, "seed": args.seed, "summary": summary}
    result = deliver(path.stem, scenario.network, runs, args, simulated=False, **more)
    if args.picture:
        _draw(result, args.picture)
    return 0


def offset_jobs(scenario: Scenario, repeats: int, seed: int) -> list[list[JobSpec]]:
    """For each repeat, the jobs with their starts put off by a random part of their periods.

    The periods are the simulator's, so that a seed gives the same starts on every machine.
    """
    rng, topology = random.Random(seed), scenario.network.topology()
    timed = [job.model_copy(update={"cross": False}) for job in scenario.jobs]
    periods_s = [alone_s(topology, job, 2 * WARM_UP) for job in timed]

    def offset() -> list[JobSpec]:
        offsets_s = [rng.uniform(0, period_s) for period_s in periods_s]
        return [
            job.model_copy(update={"start": job.start + own_s - min(offsets_s)})
            for job, own_s in zip(scenario.jobs, offsets_s, strict=True)
        ]

    return [offset() for _ in range(repeats)]


def matched_alone_s(alone: JobTimes, runs: Sequence[Run]) -> float:
    """For a job whose sizes vary: its mean alone over the iterations that the runs count.

    It draws the same sizes in every run, so repeats would not even out a mean over others.
    """
    counted = [job.counted for run in runs for job in run.jobs if job.name == alone.name]
    times_s = [time_s for span in counted for time_s in alone.iterations_s[slice(*span)]]
    return fmean(times_s) if times_s else alone.steady_mean_s


def _length(args: argparse.Namespace) -> Length:
    if args.iterations and args.duration:
        raise UserError("--iterations and --duration both say how long a run is; give one")
    if args.duration and args.duration <= args.warm_up:
        raise UserError("--duration includes --warm-up, so it must be longer")
    if args.iterations or not (duration_s := args.duration or 2 * args.warm_up):
        return Length(args.iterations or ITERATIONS, math.inf)
    return Length(ENDLESS, duration_s)


def _parse_repeats(text: str) -> int:
    if (count := parse_count(text)) > MAX_REPEATS:
        raise ValueError(f"must be at most {MAX_REPEATS}")
    return count


def _draw(result: Result, path: Path) -> None:
    from mlcc_lab.report import draw_timeline, save_figure

    with path.open("wb") as file:
        figure = draw_timeline(result, result.runs[0].timelines[0].link)
        save_figure(figure, file, "svg" if path.suffix == ".svg" else "png")
    print(f"saved {path}", file=sys.stderr)


def _measure_alone(scenario: Scenario, length: Length) -> tuple[dict[str, JobTimes], float]:
    """Each job's times alone, and the largest share of the CPU that any of them lost."""
    by_shape: dict[Hashable, JobTimes] = {}
    most_stolen = 0.0
    with owned_testbed() as testbed:
        testbed.build(scenario.network, "cubic")
        for job in (jobs := [job for job in scenario.jobs if not job.cross]):
            if (shape := _shape(job, scenario.network)) in by_shape:
                continue
            steady = job.is_periodic and job.jitter <= 0.02 and not job.varies
            count = min(length.iterations, ALONE_ITERATIONS) if steady else length.iterations
            lone = job.model_copy(update={"start": 0.0, "iterations": None})
            under = "" if scenario.network.rdma else " under cubic"
            with stage(title := f"job {job.name!r} alone{under}") as show:
                stolen = watch_steal()
                [times], _ = replay(testbed, [lone], count, show, duration_s=length.duration_s)
                most_stolen = max(most_stolen, stolen(title))
            if len(times.iterations_s) <= WARM_UP:
                raise UserError(
                    f"job {job.name!r} completed no iteration past its first {WARM_UP}, even "
                    "alone; raise --duration"
                )
            by_shape[shape] = times
    return {job.name: by_shape[_shape(job, scenario.network)] for job in jobs}, most_stolen


def _shape(job: JobSpec, network: Network) -> Hashable:
    """Equal for jobs that differ only in name, and in which hosts and racks they have."""
    rack_of = {host: rack for rack, hosts in network.hosts_by_rack().items() for host in hosts}
    racks = [rack_of[host] for host in job.all_hosts]
    program = job.template, job.template and job.model, *job.flags, job.pattern, job.sockets
    program += (len(job.nics),)
    # Sizes that vary are drawn by the job's name.
    sizes = (job.spread, job.imbalance, job.name) if job.varies else ()
    iteration = *job.schedule(), bool(job.steps), job.jitter, sizes
    server = job.server and job.all_hosts.index(job.server), len(job.hosts)
    return program, iteration, server, *map(racks.index, racks)
