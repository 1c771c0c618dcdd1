"""Advises where to put a new job, and on which paths. Like the scheduler, it does no I/O."""

from switch_emulator.placement.advice import Traffic, advise
from switch_emulator.placement.adviser import Adviser
from switch_emulator.placement.holds import Holds
from switch_emulator.placement.paths import better_path, choose_paths, path_links, paths_filled
from switch_emulator.placement.routes import Routes

__all__ = [
    "Adviser",
    "Holds",
    "Routes",
    "Traffic",
    "advise",
    "better_path",
    "choose_paths",
    "path_links",
    "paths_filled",
]
