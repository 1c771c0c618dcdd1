"""Run a command as part of a job, or in the background of all jobs."""

import argparse
import os
import signal
import sys
from collections.abc import Mapping, Sequence

from mlcc.config import argument
from mlcc.model import (
    BACKGROUND_VARIABLE,
    NAME_VARIABLE,
    WEIGHT_VARIABLE,
    UserError,
    parse_name,
    parse_weight,
)
from mlcc.shim import following_rdma


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--job",
        type=argument(parse_name),
        metavar="NAME",
        help="the job's name, the same on all of its hosts (default: what Slurm or torchrun says)",
    )
    parser.add_argument(
        "--weight",
        type=argument(parse_weight),
        metavar="W",
        help="how much this job's slowdown counts against the others' (default: 1)",
    )
    parser.add_argument(
        "--background",
        action="store_true",
        help="give the command's uploads and downloads only what training jobs leave",
    )
    parser.add_argument(
        "--choose-paths",
        action="store_true",
        help="changes nothing, since the agent chooses every job's paths",
    )
    parser.add_argument(
        "--rdma",
        action="store_true",
        help="let the agent follow and steer the command's RDMA over Ethernet",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD")


def run(args: argparse.Namespace) -> int:
    if not (args.job or args.rdma or args.choose_paths or args.background):
        raise UserError("name the job with --job, or give --background")
    if args.background and (args.rdma or args.weight is not None):
        raise UserError("--background is for TCP, and has no weight; leave out --rdma and --weight")
    environment = dict(os.environ, **{NAME_VARIABLE: args.job} if args.job else {})
    if args.weight is not None:
        environment[WEIGHT_VARIABLE] = str(args.weight)
    if args.background:
        environment[BACKGROUND_VARIABLE] = "1"
    if args.rdma:
        environment = following_rdma(environment)
    return become(args.command, environment)


def become(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Replaces this process with `command`, or returns the status that a shell would."""
    argv = list(command[1:] if command and command[0] == "--" else command)
    if not argv or not argv[0]:
        raise UserError("no command to run; put one after --")
    for number in (
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):  # Python ignores these, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, environment)
    except OSError as error:
        print(f"mlcc: cannot run {argv[0]!r}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
