"""Python loads this into the ranks that staging.py slows. Their waits stand in for a GPU.

The folder MLCC_PACING may have a file for the job and the network namespace. Each wait is longer by
the factor in it, and does not end while that is infinite.
"""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

NAMESPACE = Path("/proc/self/ns/net").stat().st_ino
ORDER = Path(os.environ.get("MLCC_PACING", ""), f"{os.environ.get('MLCC_JOB')}.{NAMESPACE}")


def factor() -> float:
    with suppress(OSError, ValueError):
        return float(ORDER.read_text())
    return 1.0


def paced(seconds: float, sleep: Callable[[float], None] = time.sleep) -> None:
    while (slower := factor()) == math.inf:
        sleep(0.05)
    sleep(seconds * slower)


if "MLCC_JOB" in os.environ:
    time.sleep = paced  # type: ignore[assignment]
