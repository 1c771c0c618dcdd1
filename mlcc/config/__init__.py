"""Reads what users give a command: flags, the settings file, the environment and text files."""

from mlcc.config.files import check_writable, parse_toml, read_text, try_lock
from mlcc.config.flags import argument
from mlcc.config.settings import BORROWERS, CONFIGURABLE_COMMANDS, FILE_VARIABLE, TRUTH, configure

__all__ = [
    "BORROWERS",
    "CONFIGURABLE_COMMANDS",
    "FILE_VARIABLE",
    "TRUTH",
    "argument",
    "check_writable",
    "configure",
    "parse_toml",
    "read_text",
    "try_lock",
]
