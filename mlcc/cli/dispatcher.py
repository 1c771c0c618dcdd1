"""The `mlcc` command.

A subcommand is a module named in the `mlcc.commands` entry points. It has a docstring,
`add_arguments(parser)` and `run(args) -> exit status`. Only the one that is run gets imported.
"""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from types import ModuleType
from typing import Any

from mlcc.config import BORROWERS, CONFIGURABLE_COMMANDS, configure
from mlcc.model import UserError, suggest


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    commands = {entry.name: entry for entry in metadata.entry_points(group="mlcc.commands")}
    if argv and argv[0] in commands:
        return run_command(argv[0], commands[argv[0]].load(), argv[1:])

    parser = argparse.ArgumentParser(
        prog="mlcc", description="Make training jobs take turns on the links that they share."
    )
    _add_version(parser)
    if argv and not argv[0].startswith("-"):
        parser.exit(2, f"mlcc: no command {argv[0]!r}; {suggest(argv[0], sorted(commands))}\n")
    listing = parser.add_subparsers(title="commands", metavar="COMMAND")
    if "--version" not in argv:
        for name, entry in sorted(commands.items()):
            listing.add_parser(name, help=entry.load().__doc__.splitlines()[0])
    parser.parse_args(argv)
    parser.print_help(sys.stderr)
    return 2


def run_command(name: str, module: ModuleType, argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog=f"mlcc {name}", description=module.__doc__, allow_abbrev=False
    )
    _add_version(parser)
    module.add_arguments(parser)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names beyond the locale
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("matplotlib").setLevel(logging.WARNING)
    try:
        if name in (*CONFIGURABLE_COMMANDS, *BORROWERS):
            configure(parser, name, argv)
        if parser.get_default("unknown") is None:
            args = parser.parse_args(argv)
        else:  # the command passes on what it does not know
            args, unknown = parser.parse_known_args(argv)
            args.unknown = unknown
        return int(module.run(args))
    except UserError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has left. Keep the interpreter's last flush from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def analysis(name: str) -> Any:
    """A function of the simulator, which is slow to import and lies in a layer above this one."""
    return metadata.entry_points(group="mlcc.analysis")[name].load()


def _add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"mlcc {metadata.version('mlcc')}")
