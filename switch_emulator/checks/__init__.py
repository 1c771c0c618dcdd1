"""Holds the plan against what hosts measure: the links' real rates, and whether steering helps."""

from switch_emulator.checks.job_trials import Trials
from switch_emulator.checks.rates import Meter, Route
from switch_emulator.checks.reasons import Reason, Why
from switch_emulator.checks.trial import Record
from switch_emulator.checks.trials import Member, Outlook, decide, would_stay_steered

__all__ = [
    "Member",
    "Meter",
    "Outlook",
    "Reason",
    "Record",
    "Route",
    "Trials",
    "Why",
    "decide",
    "would_stay_steered",
]
