"""Advises where to put a new job, and on which paths. Like the scheduler, it does no I/O."""

from switch_emulator.placement.advice import Advice, Traffic, advise
from switch_emulator.placement.paths import better_path, choose_paths, path_links, paths_filled

__all__ = [
    "Advice",
    "Traffic",
    "advise",
    "better_path",
    "choose_paths",
    "path_links",
    "paths_filled",
]
