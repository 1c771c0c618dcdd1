"""The flag --since."""

import argparse
import re
import time
from contextlib import suppress
from datetime import datetime

from mlcc.config import argument
from mlcc.model import parse_duration


def add_since_argument(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--since",
        type=argument(_parse_since),
        metavar="TIME",
        help="how long ago, like 12h or 7d, or a local time, like 2026-03-01T08:00 "
        f"(default: {default})",
    )


def _parse_since(text: str) -> float:
    if days := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:d|days?)\s*", text, re.IGNORECASE):
        return time.time() - float(days[1]) * 86400
    with suppress(ValueError):
        return time.time() - parse_duration(text)
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip()).timestamp()
    raise ValueError(f"{text!r} is no time; write it like 30min, 12h, 7d or 2026-03-01T08:00")
