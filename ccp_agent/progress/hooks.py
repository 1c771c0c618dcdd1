"""Receives the hooks' messages from training scripts.

A message counts for its sender's job, under the user that the kernel vouches
for. So nobody can speak for another user's job.
"""

import asyncio
import logging
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ccp_agent.host import Datagram, group_listener, readable, take_datagram, unix_listener
from mlcc.model import ADDRESS, GROUP, MAGIC, MESSAGE, POD_USER, Job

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

    async def serve(self) -> None:
        with group_listener(GROUP) as group, unix_listener(socket.SOCK_DGRAM) as named:
            try:
                named.bind(ADDRESS)
            except OSError as error:
                log.warning("@%s: %s; hooks are heard only by netlink", ADDRESS[1:], error.strerror)
            async with asyncio.TaskGroup() as tasks:
                for listener in (group, named):
                    tasks.create_task(self._listen(listener))

    async def _listen(self, listener: socket.socket) -> None:
        while True:
            await readable(listener)
            start = time.thread_time()
            for _ in range(BATCH):
                if not (message := await take_datagram(listener, MESSAGE.size + 1)):
                    break
                self._read(message)
            await asyncio.sleep((time.thread_time() - start) * REST)

    def _read(self, message: Datagram) -> None:
        if len(message.data) == MESSAGE.size and message.pid:
            magic, volume, at_ns = MESSAGE.unpack(message.data)
            job = self._job_of(message.pid) if magic == MAGIC else None
            if job and job.user in (message.user, POD_USER):
                self._record(job, message.pid, volume, at_ns)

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
