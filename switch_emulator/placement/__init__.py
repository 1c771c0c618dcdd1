"""Advises where to put a new job. Like the scheduler, it does no I/O."""

from switch_emulator.placement.advice import Advice, Traffic, advise

__all__ = ["Advice", "Traffic", "advise"]
