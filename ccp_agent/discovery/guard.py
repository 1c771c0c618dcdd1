"""A process beside the agent that undoes the agent's work if it is killed or stalls.

The datapath cannot do that by itself: nothing calls it for a socket that only receives.
"""

import asyncio
import fcntl
import logging
import os
import select
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from ccp_agent.discovery.ledger import Ledger
from ccp_agent.discovery.sources import open_source
from ccp_agent.host import MODULE_CONTROL, STATE
from ccp_agent.native import unload_bpf

BEAT_S, STALL_S = 0.5, 3.0
"""The datapath follows the jobs of a late agent for as long."""

log = logging.getLogger(__name__)


@contextmanager
def guarded(agent: str, control: str) -> Iterator[Callable[[], Coroutine[Any, Any, None]]]:
    """Gives the task that tells the guard of the agent's health. Enter it before any thread runs.

    It first waits for the guard of an earlier agent to finish.
    """
    with _locked(path := STATE / f"{agent}.guard") as lock:
        beats, beating = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        if (pid := os.fork()) == 0:
            try:
                _keep_only(beats, lock)
                _guard(agent, control, beats)
                path.unlink(missing_ok=True)
            except Exception:
                log.exception("the guard has failed; the next agent hands the sockets back")
            finally:
                os._exit(0)
        os.close(beats)
        try:
            yield partial(_beat, beating)
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            os.close(beating)
            path.unlink(missing_ok=True)


@contextmanager
def _locked(path: Path) -> Iterator[int]:
    while True:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(lock.fileno()).st_nlink:  # else its holder has removed it
                yield lock.fileno()
                return


def _keep_only(*descriptors: int) -> None:
    """The agent's lock must end with the agent. Signals for the whole unit are the agent's too."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for descriptor in {int(path.name) for path in Path("/proc/self/fd").iterdir()}:
        if descriptor > 2 and descriptor not in descriptors:
            with suppress(OSError):  # the listing's own
                os.close(descriptor)


def _guard(agent: str, control: str, beats: int) -> None:
    ledger = cache(lambda: Ledger(agent, control, open_source()))
    while True:
        if not select.select([beats], [], [], STALL_S)[0]:
            if Ledger.path_of(agent).exists():
                log.warning("the agent has stalled; its sockets are handed back")
                ledger().undo_saved()
            select.select([beats], [], [])
        if not os.read(beats, 4096):
            break
    if Ledger.path_of(agent).exists():
        log.warning("the agent has died; its sockets are handed back")
        ledger().undo_saved()
        ledger().close()
    if control != MODULE_CONTROL:
        unload_bpf(control)


async def _beat(beating: int) -> None:
    while True:
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(beating, b".")
        await asyncio.sleep(BEAT_S)
