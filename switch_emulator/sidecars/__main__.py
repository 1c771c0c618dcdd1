import sys

from mlcc.cli import run_command
from switch_emulator.sidecars import command

sys.exit(run_command("sidecar", command, sys.argv[1:]))
