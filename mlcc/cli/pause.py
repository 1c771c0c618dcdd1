"""Stop all steering, of one job or everywhere. Jobs run on under plain TCP."""

import argparse

from mlcc.cli.control import add_job_arguments, order


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, optional=True)


def run(args: argparse.Namespace) -> int:
    return order(args, "PAUSE")
