"""Compare algorithms on real TCP: replay a scenario's jobs on the testbed under each in turn."""

import argparse
import sys
from collections.abc import Hashable
from pathlib import Path

from mlcc.config import check_writable
from mlcc.model import UserError
from mlcc_lab.commands.extras import check_can_draw
from mlcc_lab.commands.progress import stage
from mlcc_lab.results import (
    Json,
    Result,
    add_run_arguments,
    deliver,
    summarise_run,
    timelines,
    watch_steal,
)
from mlcc_lab.testbed import check_machine, owned_testbed, parse_choice, replay
from mlcc_workloads.launch import TEMPLATES, check_installed, parse_flags
from mlcc_workloads.scenarios import JobSpec, Network, Scenario, find_scenario, load_scenario

ALONE_ITERATIONS = 15
"""Alone, iterations differ by little more than their jitter. With much of it, all are run."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, "cubic,bbr,mlcc")
    parser.add_argument(
        "--picture", type=Path, metavar="FILE.png", help="draw who used the most shared link when"
    )


def run(args: argparse.Namespace) -> int:
    path = find_scenario(args.scenario)
    scenario = load_scenario(path, queues=args.queues)
    names = [name.strip() for name in args.algorithms.split(",")]
    algorithms = list(map(parse_choice, names))
    check_writable(args.picture, args.save)
    real = [(job, TEMPLATES[job.template]) for job in scenario.jobs if job.template]
    if args.picture:
        check_can_draw()
    if args.picture and real:
        raise UserError("--picture needs replayed jobs; a template's traffic is not recorded")
    for job, template in real:
        check_installed(template, parse_flags(template, job.template_flags).model)
    check_machine(scenario.network)

    alone_s, stolen_alone = _measure_alone(scenario, args.iterations)
    runs = []
    for name, algorithm in zip(names, algorithms, strict=True):
        with stage(f"{path.stem} under {name}") as show, owned_testbed() as testbed:
            testbed.build(scenario.network, algorithm)
            stolen = watch_steal()
            times, arrivals = replay(testbed, scenario.jobs, args.iterations, show)
            extras: Json = {"cpu_stolen": max(stolen(name), stolen_alone)}
        if not real:
            extras["timelines"] = timelines(scenario, times, arrivals)
        runs.append(summarise_run(name, times, alone_s).model_copy(update=extras))

    result = deliver(path.stem, scenario.network, runs, args, simulated=False)
    if args.picture:
        _draw(result, args.picture)
    return 0


def _draw(result: Result, path: Path) -> None:
    from mlcc_lab.report import draw_timeline, save_figure

    with path.open("wb") as file:
        figure = draw_timeline(result, result.runs[0].timelines[0].link)
        save_figure(figure, file, "svg" if path.suffix == ".svg" else "png")
    print(f"saved {path}", file=sys.stderr)


def _measure_alone(scenario: Scenario, iterations: int) -> tuple[dict[str, float], float]:
    """Each job's time alone, and the largest share of the CPU that any of them lost."""
    by_shape: dict[Hashable, float] = {}
    most_stolen = 0.0
    with owned_testbed() as testbed:
        testbed.build(scenario.network, "cubic")
        for job in (jobs := [job for job in scenario.jobs if not job.cross]):
            if (shape := _shape(job, scenario.network)) not in by_shape:
                steady = job.is_periodic and job.jitter <= 0.02 and not job.spread
                count = min(iterations, ALONE_ITERATIONS) if steady else iterations
                lone = job.model_copy(update={"start": 0.0, "iterations": None})
                with stage(title := f"job {job.name!r} alone under cubic") as show:
                    stolen = watch_steal()
                    by_shape[shape] = replay(testbed, [lone], count, show)[0][0].steady_mean_s
                    most_stolen = max(most_stolen, stolen(title))
    return {job.name: by_shape[_shape(job, scenario.network)] for job in jobs}, most_stolen


def _shape(job: JobSpec, network: Network) -> Hashable:
    """Equal for jobs that differ only in name, and in which hosts and racks they have."""
    rack_of = {host: rack for rack, hosts in network.hosts_by_rack().items() for host in hosts}
    racks = [rack_of[host] for host in job.all_hosts]
    program = job.template, job.template and job.model, *job.flags, job.pattern, job.sockets
    program += (len(job.nics),)
    # Sizes that vary are drawn by the job's name.
    iteration = *job.schedule(), bool(job.steps), job.jitter, job.spread and (job.spread, job.name)
    server = job.server and job.all_hosts.index(job.server), len(job.hosts)
    return program, iteration, server, *map(racks.index, racks)
