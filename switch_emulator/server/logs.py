"""Keeps the log readable when thousands of hosts do the same thing at once."""

import asyncio
import logging
from collections import Counter

WINDOW_S, MOST = 10.0, 50
"""In this time, only this many lines of one kind are written. The rest are counted."""

log = logging.getLogger(__name__)


class Thinning(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[str] = Counter()
        self._latest: dict[str, logging.LogRecord] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == log.name:
            return True
        self._counts[kind := str(record.msg)] += 1
        if self._counts[kind] > MOST:
            self._latest[kind] = record
        return self._counts[kind] <= MOST

    async def serve(self) -> None:
        for handler in logging.getLogger().handlers:
            handler.addFilter(self)
        while True:
            await asyncio.sleep(WINDOW_S)
            counts, latest, self._counts, self._latest = self._counts, self._latest, Counter(), {}
            for kind, last in latest.items():
                more = counts[kind] - MOST
                log.log(last.levelno, "%d more lines like: %s", more, last.getMessage())
