"""What follows from the cluster's record and the time. It does no I/O."""

from switch_emulator.decisions.evidence import Traffic, evidence_of, gather_traffic, joined
from switch_emulator.decisions.intervals import Intervals
from switch_emulator.decisions.measures import Measures, enter_report, enter_unheard, follow_links
from switch_emulator.decisions.reviews import Steps, finish, lossless_classes, review, sweep

__all__ = [
    "Intervals",
    "Measures",
    "Steps",
    "Traffic",
    "enter_report",
    "enter_unheard",
    "evidence_of",
    "finish",
    "follow_links",
    "gather_traffic",
    "joined",
    "lossless_classes",
    "review",
    "sweep",
]
