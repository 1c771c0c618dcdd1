"""The `mlcc` command: the dispatcher, and the operator's commands."""

from mlcc.cli.dispatcher import analysis, main, run_command
from mlcc.cli.run import become

__all__ = ["analysis", "become", "main", "run_command"]
