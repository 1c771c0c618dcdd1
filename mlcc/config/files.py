"""Reads users' files, however their editors saved them, and checks and locks others."""

import codecs
import fcntl
import os
import tomllib
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from mlcc.model import UserError

MAX_SIZE = 64_000_000


def read_text(path: Path, limit: int = MAX_SIZE, errors: str = "strict") -> str:
    """The text of a file in UTF-8, or in UTF-16 with a byte-order mark, with plain line ends."""
    try:
        with path.open("rb") as file:  # in parts, since one read would reserve the whole limit
            data = b"".join(islice(iter(partial(file.read, 10**6), b""), limit // 10**6 + 1))
        if len(data) > limit:
            raise UserError(f"{path}: is larger than the limit of {limit // 10**6} MB")
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig", errors)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except RecursionError:
        raise UserError(f"{path}: its brackets are nested too deeply") from None
    except ValueError as error:
        raise UserError(
            f'{path}: not valid TOML: {error}; write each line as key = value, with "text" quoted'
        ) from None


def check_writable(*paths: Path | None) -> None:
    """Before a long run, not after it."""
    for path in filter(None, paths):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UserError(f"{path}: cannot write there")


def try_lock(file: IO[str], kind: int) -> bool:
    """Whether `flock` of that kind succeeds at once."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
