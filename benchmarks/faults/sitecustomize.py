"""Python loads this into chaos.py's daemons, for the two faults that cannot come from outside.

Each lasts while a file of its name is in the folder MLCC_FAULTS. The machine's own clock may not be
set, so the step is made in `time.time`, which is the only wall clock that MLCC reads.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("MLCC_FAULTS", ""))


class Injected(Exception):
    pass


def stepped(clock: Callable[[], float] = time.time) -> float:
    with suppress(OSError, ValueError):
        return clock() + float((FOLDER / "clock").read_text())
    return clock()


def failing(method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **options: Any) -> Any:
        if (FOLDER / "planner").exists():
            raise Injected
        return method(*args, **options)

    return wrapper


if {"agent", "switch"} & set(sys.orig_argv):
    time.time = stepped
if "switch" in sys.orig_argv:
    from switch_emulator.policies.mlcc import Mlcc

    for name in ("plan", "steering", "speeds"):
        setattr(Mlcc, name, failing(getattr(Mlcc, name)))
