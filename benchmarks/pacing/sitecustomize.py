"""Python loads this into the ranks that staging.py slows. Their waits stand in for a GPU.

The folder MLCC_PACING may have a file for the job and the network namespace. Each wait is longer by
the factor in it, and does not end while that is infinite. With a file for the whole job, all ranks
stand still at the same wait, as for an evaluation.
"""

import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

NAMESPACE = Path("/proc/self/ns/net").stat().st_ino
JOB = Path(os.environ.get("MLCC_PACING", ""), os.environ.get("MLCC_JOB", ""))
ORDER, PAUSE, STEP = (Path(f"{JOB}.{suffix}") for suffix in (NAMESPACE, "pause", "step"))
NOTICE = 3
"""Waits, by which ranks may be apart."""

waits = Counter[object]()
"""By the function that waits, since ranks differ in how often they wait to start."""


def factor(wait: int) -> float:
    with suppress(OSError):
        if PAUSE.exists():
            with suppress(FileExistsError):
                STEP.symlink_to(str(wait + NOTICE))  # the first rank to see it names the wait
            return math.inf if wait >= int(STEP.readlink().name) else 1.0
    with suppress(OSError, ValueError):
        return float(ORDER.read_text())
    return 1.0


def paced(seconds: float, sleep: Callable[[float], None] = time.sleep) -> None:
    waits[caller := sys._getframe(1).f_code] += 1
    while (slower := factor(waits[caller])) == math.inf:
        sleep(0.05)
    sleep(seconds * slower)


if "MLCC_JOB" in os.environ:
    time.sleep = paced  # type: ignore[assignment]
