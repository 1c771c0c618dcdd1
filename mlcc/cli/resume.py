"""Restart the steering that mlcc pause has stopped."""

import argparse

from mlcc.cli.control import add_job_arguments, order


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, optional=True)


def run(args: argparse.Namespace) -> int:
    return order(args, "RESUME")
