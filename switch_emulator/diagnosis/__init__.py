"""Judges how much slower a job runs than it could, and why. docs/why.md has the rules."""

from switch_emulator.diagnosis.diagnosis import Diagnosis, Finding
from switch_emulator.diagnosis.evidence import (
    Evidence,
    Flow,
    Process,
    Stall,
    Suspect,
    Use,
    Window,
)
from switch_emulator.diagnosis.tallies import Tallies, Tally
from switch_emulator.diagnosis.wording import describe

__all__ = [
    "Diagnosis",
    "Evidence",
    "Finding",
    "Flow",
    "Process",
    "Stall",
    "Suspect",
    "Tallies",
    "Tally",
    "Use",
    "Window",
    "describe",
]
