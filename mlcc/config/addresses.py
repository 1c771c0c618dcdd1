"""Addresses as users write them, and the flags by which a command finds the switch."""

import argparse
import re
from pathlib import Path

from mlcc.config.flags import argument

DEFAULT_ADDRESS = "127.0.0.1:7411"


def parse_address(text: str) -> str:
    match = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT; write it like {DEFAULT_ADDRESS}")
    return text


def parse_addresses(text: str) -> list[str]:
    return [parse_address(part.strip()) for part in text.split(",")]


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def add_tls_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tls", type=Path, metavar="FOLDER", help="use mutual TLS, with a folder from mlcc certs"
    )


def add_client_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--switch",
        type=argument(parse_addresses),
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help="the switch, and after commas any standbys (default: %(default)s)",
    )
    add_tls_argument(parser)
