"""Takes a command's defaults from the configuration file and the environment.

The flag --link-rate of `mlcc agent` is the key link-rate under [agent], and MLCC_AGENT_LINK_RATE.
A flag overrides the environment, which overrides the file.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlcc.config.files import parse_toml
from mlcc.model import UserError, suggest

CONFIGURABLE_COMMANDS = ("agent", "switch", "status")
BORROWERS = {
    **dict.fromkeys(
        ("pause", "resume", "weight", "savings", "place", "why"), ("status", ("switch", "tls"))
    ),
    "doctor": ("agent", ("host", "interfaces", "ignore-ports", "jobs", "background")),
}
"""Commands that have no table of their own, with whose keys they take."""
DEFAULT_FILE = Path("/etc/mlcc/mlcc.toml")
FILE_VARIABLE = "MLCC_CONFIG"

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def configure(parser: argparse.ArgumentParser, command: str, argv: Sequence[str]) -> None:
    command, borrowed = BORROWERS.get(command, (command, None))
    actions = {
        action.option_strings[-1].removeprefix("--"): action
        for action in parser._actions
        if action.option_strings and action.dest not in ("help", "version")
    }
    actions = {key: actions[key] for key in borrowed} if borrowed else actions
    early = argparse.ArgumentParser(prog=parser.prog, add_help=False, allow_abbrev=False)
    for each in (early, parser):
        each.add_argument(
            "--config",
            type=Path,
            default=os.environ.get(FILE_VARIABLE) or None,
            metavar="FILE",
            help=f"defaults, under [{command}] (default: {DEFAULT_FILE}, if it is there); "
            f"MLCC_{command.upper()}_FLAG_NAME sets one too",
        )
    if {"-h", "--help", "--version"} & set(argv):
        return
    path = early.parse_known_args(argv)[0].config
    settings = (
        list(_of_file(path or DEFAULT_FILE, command)) if path or DEFAULT_FILE.exists() else []
    )
    for key in actions:  # by name: Kubernetes sets variables of this form for its services
        variable = f"MLCC_{command}_{key}".upper().replace("-", "_")
        settings += [(variable, key, os.environ[variable])] if os.environ.get(variable) else []
    for source, key, text in settings:
        if key not in actions and borrowed:
            continue
        if key not in actions:
            raise UserError(f"{source}: unknown key; {suggest(key, actions)}")
        try:
            actions[key].default = _convert(actions[key], text)
        except (ValueError, argparse.ArgumentTypeError) as error:
            raise UserError(f"{source}: {error}") from None


def _of_file(path: Path, command: str) -> Iterator[tuple[str, str, str]]:
    """Where each setting stands, its flag's name, and its value as a flag would have it."""
    for name, table in parse_toml(path).items():
        if name.lower() not in CONFIGURABLE_COMMANDS or not isinstance(table, dict):
            tables = ", ".join(f"[{known}]" for known in CONFIGURABLE_COMMANDS)
            raise UserError(f"{path}: {name!r} is unknown here; settings go under {tables}")
        for key, value in table.items() if name.lower() == command else ():
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            yield f"{path}: {name}.{key}", key.lower().replace("_", "-"), text


def _convert(action: argparse.Action, text: str) -> object:
    if action.nargs == 0:
        if text.lower() not in TRUTH:
            raise ValueError(f"{text!r} must be true or false")
        return TRUTH[text.lower()]
    value = action.type(text) if callable(action.type) else text
    if action.choices and value not in action.choices:
        raise ValueError(f"{text!r} is unknown; {suggest(text, action.choices)}")
    return value
