"""Moves sockets to the datapath's congestion control, and hands them back as they were.

Each has a small file in /run/mlcc, so that an agent can hand back what a killed one had taken.
"""

import json
import logging
import shutil
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from ccp_agent.host import (
    DEFAULT_CONTROL,
    STATE,
    Handle,
    find_holders,
    get_control,
    get_dscp,
    set_control,
    set_dscp,
)

_BYTES_ACKED = struct.Struct("120xQ")
"""In struct tcp_info."""

MAX_SENT = 32_768
"""A socket that has sent more is marked by the datapath, which has then been called for it."""

log = logging.getLogger(__name__)


class _Before(NamedTuple):
    handle: Handle
    control: str
    dscp: int


class Custody:
    def __init__(self, agent: str, control: str) -> None:
        self.classes: set[int] = set()
        """The DSCP values that plans have had. A socket with another has it from its owner."""
        self._control = control
        self._folder = STATE / f"{agent}.taken"
        self._taken: dict[int, _Before] = {}

    def inherit(self) -> list[Handle]:
        """The sockets that an earlier agent took, and that are still open."""
        for path in self._folder.glob("*"):
            with suppress(ValueError):  # it was killed while it wrote
                handle, control, dscp = json.loads(path.read_text())
                self._taken[int(path.name)] = _Before(Handle(*handle), control, dscp)
        found = self._locate()
        for inode in self._taken.keys() - found.keys():
            self.forget(inode)
        return list(found.values())

    def take(self, handle: Handle) -> None:
        """Raises an OSError if the socket is gone, or its route has locked its control."""
        with handle.copy() as copy:
            before = _Before(handle, get_control(copy), get_dscp(copy))
            if handle.inode in self._taken:
                before = self._taken[handle.inode]._replace(handle=handle)
            elif before.control == self._control:  # it was the default when the socket was made
                before = before._replace(control=DEFAULT_CONTROL.read_text().strip())
            self._taken[handle.inode] = before
            with suppress(OSError):  # a full /run matters only to this agent's successor
                self._folder.mkdir(mode=0o700, exist_ok=True)
                (self._folder / str(handle.inode)).write_text(json.dumps(before))
            set_control(copy, self._control)

    def mark_acks(self, handle: Handle, old: int, new: int) -> None:
        """Marks a socket that only receives, for which TCP never calls the datapath.

        Unmarked, its ACKs would wait behind the marked bursts of the other direction.
        """
        with suppress(OSError), handle.copy() as copy:
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.size)
            if get_dscp(copy) == old and _BYTES_ACKED.unpack(info)[0] < MAX_SENT:
                set_dscp(copy, new)

    def hand_back(self, handle: Handle) -> None:
        if before := self._taken.get(handle.inode):
            with suppress(OSError), handle.copy() as copy:
                if get_control(copy) == self._control:  # else its owner has chosen since
                    set_control(copy, before.control)
                if get_dscp(copy) in self.classes:
                    set_dscp(copy, before.dscp)
            self.forget(handle.inode)

    def hand_back_all(self) -> None:
        if found := self._locate():
            log.info("handing %d sockets back to their congestion controls", len(found))
        for handle in found.values():
            self.hand_back(handle)
        self._taken.clear()
        shutil.rmtree(self._folder, ignore_errors=True)

    def forget(self, inode: int) -> None:
        if self._taken.pop(inode, None):
            (self._folder / str(inode)).unlink(missing_ok=True)

    def _locate(self) -> dict[int, Handle]:
        """A socket may have passed to another descriptor, or another process."""
        found = {}
        for inode, before in self._taken.items():
            with suppress(OSError), before.handle.copy():
                found[inode] = before.handle
        return found | find_holders(self._taken.keys() - found.keys())
