"""Keeps each socket as the agent wishes it: on the datapath's congestion control only while its
job is steered, and otherwise exactly as its host made it."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress

from ccp_agent.discovery.ledger import Ledger, Wish
from ccp_agent.discovery.sources import Source
from ccp_agent.host import Handle

AGAIN_S = 2.0
"""Wishes are granted again this often, since the guard undoes them while the agent stalls."""

log = logging.getLogger(__name__)


class Takeover:
    def __init__(self, agent: str, control: str, source: Source) -> None:
        self.refused: set[int] = set()
        """Inodes of sockets whose route locks another control, or whose owner has chosen one."""
        self._ledger = Ledger(agent, control, source)
        self._wishes: dict[int, Wish] = {}
        self._due: dict[int, Wish] = {}
        self._closed: set[int] = set()
        self._has_due = asyncio.Event()

    def note_classes(self, classes: Iterable[int]) -> None:
        self._ledger.classes = tuple({*self._ledger.classes, *classes})

    def wish(self, handle: Handle, *, taken: bool = False, ack_mark: int = 0) -> None:
        wish = Wish(handle, taken, ack_mark)
        if wish != self._wishes.pop(handle.inode, Wish(handle)):
            self._due[handle.inode] = wish
            self._has_due.set()
        if not wish.is_empty:
            self._wishes[handle.inode] = wish

    def forget(self, inode: int) -> None:
        """The socket has closed."""
        for table in (self._wishes, self._due):
            table.pop(inode, None)
        self.refused.discard(inode)
        self._closed.add(inode)

    async def serve(self) -> None:
        await asyncio.to_thread(self._ledger.undo_saved)
        again_at = 0.0
        try:
            while True:
                if time.monotonic() >= again_at:
                    self._due, again_at = self._due | self._wishes, time.monotonic() + AGAIN_S
                self._has_due.clear()
                await self._grant_due()
                with suppress(TimeoutError):
                    async with asyncio.timeout(again_at - time.monotonic()):
                        await self._has_due.wait()
        finally:
            self._ledger.close()

    async def _grant_due(self) -> None:
        due, closed, self._due, self._closed = self._due, self._closed, {}, set()
        try:
            refused = await asyncio.to_thread(self._ledger.grant, due.values(), closed)
        except OSError as error:
            log.warning("cannot reach %d sockets, and will try again: %s", len(due), error)
            self._due, refused = due | self._due, set(due)
        self.refused = (self.refused - due.keys() | refused) & self._wishes.keys()
