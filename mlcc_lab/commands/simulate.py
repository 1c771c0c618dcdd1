"""Compare policies on a scenario in a flow-level simulation. It needs no privileges."""

import argparse
import sys
from collections import deque
from functools import partial

from mlcc.config import argument, check_writable
from mlcc.model import UserError, parse_duration
from mlcc_lab.commands.progress import stage
from mlcc_lab.results import (
    Arrival,
    add_run_arguments,
    deliver,
    parse_algorithms,
    summarise_run,
    timelines,
)
from mlcc_lab.simulator import CONTROL_DELAY_S, Simulation, all_routes, alone_s
from mlcc_workloads.launch import TEMPLATES
from mlcc_workloads.scenarios import find_scenario, load_scenario
from switch_emulator.policies import NAMES, add_policy_arguments, make_policy

CHOOSING = ("mlcc", "crux", "slots")
"""Under these a real switch runs, and chooses paths. The others take what they hash to."""

MAX_ARRIVALS = 1_000_000
"""The latest are kept, for the timelines."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, "fair,mlcc")
    parser.add_argument("--seed", type=int, default=0, help="of the jitter (default: %(default)s)")
    parser.add_argument(
        "--control-delay",
        type=argument(partial(parse_duration, allow_zero=True)),
        default=CONTROL_DELAY_S,
        metavar="TIME",
        help="from a change at a socket to its new rate (default: 1ms)",
    )
    add_policy_arguments(parser)
    parser.epilog = f"The algorithms are {', '.join(NAMES)}."


def run(args: argparse.Namespace) -> int:
    path = find_scenario(args.scenario)
    scenario = load_scenario(path, queues=args.queues)
    names = parse_algorithms(args.algorithms, NAMES)
    topology, jobs = scenario.network.topology(), scenario.jobs
    check_writable(args.save)
    if scenario.network.loss or scenario.network.buffer:
        print("note: the simulator has no packets, so it ignores loss and buffer", file=sys.stderr)
    if any(job.imbalance for job in jobs):
        print("note: the simulator's hosts send alike, so it ignores imbalance", file=sys.stderr)
    for job in (job for job in jobs if not job.is_periodic):
        raise UserError(f"job {job.name!r}: template {job.template} has no period; use mlcc bench")
    for job in (job for job in jobs if job.template and TEMPLATES[job.template].layered):
        fix = "use mlcc bench, or describe it with steps"
        raise UserError(f"job {job.name!r}: template {job.template} cannot be simulated; {fix}")
    runs = []
    for name in names:
        policy = make_policy(name, args)
        with stage(f"{path.stem} under {name}, simulated") as show:
            routes = all_routes(jobs, topology, scenario.network.hash_seed, chosen=name in CHOOSING)
            simulation = Simulation(
                topology,
                jobs,
                policy,
                seed=args.seed,
                control_delay_s=args.control_delay,
                routes=routes,
                checks=True,
            )
            simulation.arrivals = arrivals = deque[Arrival](maxlen=MAX_ARRIVALS)
            times = simulation.run(args.iterations, show)
        # Over as many iterations, so that the job meets the same jitter alone.
        alone = {
            job.name: alone_s(topology, job, len(own.iterations_s), args.seed)
            for job, own in zip(jobs, times, strict=True)
            if not job.cross
        }
        run = summarise_run(name, times, alone)
        runs.append(run.model_copy(update={"timelines": timelines(scenario, times, arrivals)}))
    deliver(path.stem, scenario.network, runs, args, simulated=True)
    return 0
