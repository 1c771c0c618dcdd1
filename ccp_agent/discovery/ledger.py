"""Changes sockets, and remembers what each had, so that another process can hand them back."""

import json
import logging
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ccp_agent.discovery.sources import Source
from ccp_agent.host import DEFAULT_CONTROL, STATE, Change, Facts, Handle, find_holders

MAX_SENT = 32_768
"""A socket that has sent more is marked by the datapath, which has then been called for it."""

log = logging.getLogger(__name__)


class Wish(NamedTuple):
    handle: Handle
    taken: bool = False
    """It should run the datapath's congestion control."""
    ack_mark: int = 0
    """The DSCP that it should have if it only receives, since TCP then never calls the datapath."""

    @property
    def is_empty(self) -> bool:
        return not (self.taken or self.ack_mark)


class _Before(NamedTuple):
    handle: Handle
    control: str
    mark: int


class Ledger:
    """Its methods block, and may be called from any thread."""

    def __init__(self, agent: str, control: str, source: Source) -> None:
        self.classes: tuple[int, ...] = ()
        """The DSCP values that plans have had. A socket with another has it from its owner."""
        self._control, self._source = control, source
        self._path = self.path_of(agent)
        self._before: dict[int, _Before] = {}
        self._saved = ""
        self._lock = threading.Lock()
        self._is_closed = False

    @staticmethod
    def path_of(agent: str) -> Path:
        """It exists while any socket is changed."""
        return STATE / f"{agent}.sockets"

    def grant(self, wishes: Iterable[Wish], closed: Iterable[int] = ()) -> set[int]:
        """Returns the inodes of the sockets that keep another control against the wish."""
        with self._lock:
            for inode in closed:
                self._before.pop(inode, None)
            return set() if self._is_closed else self._grant(wishes)

    def undo_saved(self) -> None:
        """Hands back what the file lists, whichever agent wrote it, and leaves the file."""
        with suppress(FileNotFoundError):
            control, classes, sockets = json.loads(self._path.read_text())
            before = (_Before(Handle(*handle), *had) for handle, *had in sockets)
            self._visit(
                {b.handle: Change(control, b.control, tuple(classes), b.mark) for b in before}
            )

    def close(self) -> None:
        """Hands every socket back, for good."""
        with self._lock:
            if self._before:
                log.info("handing %d sockets back as they were", len(self._before))
            self._is_closed = True
            self._grant([Wish(before.handle) for before in self._before.values()])

    def _grant(self, wishes: Iterable[Wish]) -> set[int]:
        wished = {
            w.handle.inode: w for w in wishes if not w.is_empty or w.handle.inode in self._before
        }
        found = self._visit({wish.handle: Change() for wish in wished.values()})
        changes = {}
        for inode, (handle, facts) in found.items():
            before = self._before.get(inode) or _Before(handle, self._own(facts), facts.mark)
            self._before[inode] = before._replace(handle=handle)
            if (change := self._change(wished[inode], before, facts)) != Change():
                changes[handle] = change
        self._save()
        found |= self._visit(changes)
        for inode, wish in wished.items():
            if wish.is_empty or inode not in found:
                self._before.pop(inode, None)
        self._save()
        return {
            i
            for i, (_, facts) in found.items()
            if wished[i].taken and facts.control != self._control
        }

    def _own(self, facts: Facts) -> str:
        """The control to give back. DCTCP shows as dctcp-reno where its peer has no ECN."""
        if facts.control == self._control:  # it was the default when the socket was made
            return DEFAULT_CONTROL.read_text().strip()
        return facts.control.removesuffix("-reno")

    def _change(self, wish: Wish, before: _Before, facts: Facts) -> Change:
        change, is_ours = Change(), facts.control == self._control
        if wish.taken and not is_ours and self._own(facts) == before.control:
            change = Change(facts.control, self._control)
        elif is_ours and not wish.taken:
            change = Change(self._control, before.control)
        only_receives = facts.bytes_acked < MAX_SENT
        if only_receives or not wish.taken:
            mark = before.mark or wish.ack_mark * only_receives
            if (is_ours and self.classes) or mark != facts.mark:
                return change._replace(old_marks=(before.mark, *self.classes), new_mark=mark)
        return change

    def _visit(self, changes: Mapping[Handle, Change]) -> dict[int, tuple[Handle, Facts]]:
        """A socket may have passed to another descriptor, or another process."""
        found, handles = self._source.visit(changes), {handle.inode: handle for handle in changes}
        moved = find_holders(handles.keys() - found.keys())
        found |= self._source.visit({new: changes[handles[inode]] for inode, new in moved.items()})
        return {inode: (moved.get(inode, handles[inode]), facts) for inode, facts in found.items()}

    def _save(self) -> None:
        text = json.dumps([self._control, self.classes, list(self._before.values())])
        with suppress(OSError):  # a full /run matters only if the agent is killed
            if not self._before:
                self._path.unlink(missing_ok=True)
            elif text != self._saved:
                (draft := self._path.with_suffix(".draft")).write_text(text)
                draft.replace(self._path)
            self._saved = text
