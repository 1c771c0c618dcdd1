import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.kernel, pytest.mark.slow]


def test_jobs_survive_one_fault_of_each_kind():
    """Steering must return. How soon depends on the samples' noise, and is for `make chaos`."""
    script = Path(__file__).parents[2] / "benchmarks" / "chaos.py"
    flags = ["--faults=13", "--layouts=uplink", "--max-recovery=inf"]
    done = subprocess.run([sys.executable, script, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| 1 |") == 13
