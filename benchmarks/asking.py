"""Runs an operator's command against a testbed's switch."""

import subprocess
import sys
from typing import Any

from mlcc_lab.testbed import CORE, SWITCH, Testbed


def start_command(testbed: Testbed, *words: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Starts `mlcc` with these words, and with its output on a pipe."""
    command = [sys.executable, "-m", "mlcc", *words, "--switch", SWITCH]
    return testbed.popen(CORE, command, stdout=subprocess.PIPE, **options)
