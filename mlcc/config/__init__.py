"""Reads what users give a command: flags, the settings file, the environment and text files."""

from mlcc.config.addresses import (
    DEFAULT_ADDRESS,
    add_client_arguments,
    add_tls_argument,
    parse_address,
    parse_addresses,
    split_address,
)
from mlcc.config.files import check_writable, parse_toml, read_text, try_lock
from mlcc.config.flags import argument
from mlcc.config.settings import BORROWERS, CONFIGURABLE_COMMANDS, FILE_VARIABLE, TRUTH, configure

__all__ = [
    "BORROWERS",
    "CONFIGURABLE_COMMANDS",
    "DEFAULT_ADDRESS",
    "FILE_VARIABLE",
    "TRUTH",
    "add_client_arguments",
    "add_tls_argument",
    "argument",
    "check_writable",
    "configure",
    "parse_address",
    "parse_addresses",
    "parse_toml",
    "read_text",
    "split_address",
    "try_lock",
]
