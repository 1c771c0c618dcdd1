"""Change a running job's weight."""

import argparse

from mlcc.cli.control import add_job_arguments, order
from mlcc.config import argument
from mlcc.model import parse_weight


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, optional=False)
    parser.add_argument(
        "weight",
        type=argument(parse_weight),
        metavar="W",
        help="how much its slowdown counts against the others'; --max-weight does not bound it",
    )


def run(args: argparse.Namespace) -> int:
    return order(args, "WEIGHT", args.weight)
