"""Holds the plan against what hosts measure: the links' real rates, and whether steering helps.

Like the scheduler, it does no I/O and is told the time.
"""

from switch_emulator.checks.rates import Meter, Route
from switch_emulator.checks.trial import Stint
from switch_emulator.checks.trials import NO_PERIOD, SAMPLING, Member, Trials

__all__ = ["NO_PERIOD", "SAMPLING", "Member", "Meter", "Route", "Stint", "Trials"]
