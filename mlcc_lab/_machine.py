"""How much of this machine a measurement really had."""

import sys
from collections.abc import Callable

import psutil

NOISY = 0.03


def watch_steal() -> Callable[[str], float]:
    """Returns a function that gives the share of CPU time that a hypervisor has taken since."""
    before = psutil.cpu_times()

    def stolen(run: str) -> float:
        after = psutil.cpu_times()
        share: float = (after.steal - before.steal) / (sum(after) - sum(before))
        if share > NOISY:
            warning = f"other guests took {share:.0%} of the CPU during {run}; it ran slow"
            print(f"warning: {warning}", file=sys.stderr)
        return round(share, 4)

    return stolen
