"""Keeps those who ask for costly answers from taking a daemon's time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

REST = 9
"""An answer is served again for this many times as long as it took, which caps it at 10% of CPU."""

T = TypeVar("T")


class Recent(Generic[T]):
    """All who ask meanwhile share one answer. It is finished even if they leave."""

    def __init__(self, make: Callable[[], Awaitable[T]]) -> None:
        self._make = make
        self._answer: asyncio.Task[T] | None = None
        self._until = 0.0

    async def get(self) -> T:
        if self._answer is None or (self._answer.done() and time.monotonic() > self._until):
            self._answer = asyncio.create_task(self._renew())
        return await asyncio.shield(self._answer)

    def forget(self) -> None:
        self._answer = None

    async def _renew(self) -> T:
        start = time.monotonic()
        answer = await self._make()
        self._until = start + (time.monotonic() - start) * (1 + REST)
        return answer
