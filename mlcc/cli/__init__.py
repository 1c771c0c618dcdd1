"""The `mlcc` command: the dispatcher, and the operator's commands."""

from mlcc.cli.client import analysis, call, fetch
from mlcc.cli.dispatcher import main, run_command
from mlcc.cli.run import become

__all__ = ["analysis", "become", "call", "fetch", "main", "run_command"]
