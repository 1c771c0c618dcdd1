"""Receives the hooks' messages from training scripts.

A message counts for its sender's job, under the user that the kernel vouches
for. So nobody can speak for another user's job.
"""

import asyncio
import logging
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from mlcc.model import ADDRESS, MAGIC, MESSAGE, POD_USER, Job

CREDENTIALS = struct.Struct("iII")
BATCH, REST = 64, 19
"""Messages read at a time. A rest of so many times as long caps a flood at 5% of the CPU."""

SILENT_S = 30.0
"""One rank speaks for its job on a host. Another takes over once it has been silent this long."""

RECENT = 6
"""Marks that a hook's period is taken over: five iterations, which evens out their jitter."""

log = logging.getLogger(__name__)


@dataclass
class Reporter:
    pid: int
    heard_at: float
    volume: int = 0
    marks_ns: deque[int] = field(default_factory=lambda: deque(maxlen=RECENT))

    @property
    def period_s(self) -> float:
        return (self.marks_ns[-1] - self.marks_ns[0]) / max(1, len(self.marks_ns) - 1) / 1e9


class Hooks:
    def __init__(
        self, on_iteration: Callable[[Job, int], bool], job_of: Callable[[int], Job | None]
    ) -> None:
        """`on_iteration` gets the volume, and answers whether the job sends from this host."""
        self.reporters: dict[Job, Reporter] = {}
        self._on_iteration = on_iteration
        self._job_of = job_of

    async def serve(self, address: str = ADDRESS) -> None:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            try:
                listener.bind(address)
            except OSError as error:
                log.warning("hooks are not heard: @%s: %s", address[1:], error.strerror)
                return
            while True:
                await _readable(listener)
                start = time.thread_time()
                self._read(listener)
                await asyncio.sleep((time.thread_time() - start) * REST)

    def _read(self, listener: socket.socket) -> None:
        for _ in range(BATCH):
            try:  # with room for the credentials alone, so the kernel drops any descriptors
                data, extras, _, _ = listener.recvmsg(
                    MESSAGE.size + 1, socket.CMSG_LEN(CREDENTIALS.size)
                )
            except BlockingIOError:
                return
            if len(data) == MESSAGE.size and extras:
                magic, volume, at_ns = MESSAGE.unpack(data)
                pid, user, _ = CREDENTIALS.unpack(extras[0][2])
                job = self._job_of(pid) if magic == MAGIC and pid else None
                if job and job.user in (user, POD_USER):
                    self._record(job, pid, volume, at_ns)

    def _record(self, job: Job, pid: int, volume: int, at_ns: int) -> None:
        now, known = time.monotonic(), self.reporters.get(job)
        if known and known.pid != pid and now - known.heard_at < SILENT_S:
            return
        if not self._on_iteration(job, volume):
            return
        if known is None:
            log.info("job %r reports its iterations", job.name)
        reporter = self.reporters[job] = known if known and known.pid == pid else Reporter(pid, now)
        reporter.heard_at, reporter.volume = now, volume
        reporter.marks_ns.append(at_ns)


async def _readable(listener: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(listener)
