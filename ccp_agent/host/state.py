"""The agent's lock on its host, and the one setting that it changes, under --algorithm."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from mlcc.config import try_lock
from mlcc.model import UserError

STATE = Path("/run/mlcc")
DEFAULT_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")
AVAILABLE_CONTROLS = Path("/proc/sys/net/ipv4/tcp_available_congestion_control")

log = logging.getLogger(__name__)


@contextmanager
def sole_agent(name: str) -> Iterator[None]:
    """Holds the lock of the agent `name`. The kernel frees it however the process ends."""
    path = STATE / f"{name}.lock"
    with _locked(path) as lock:
        try:
            lock.truncate(0)
            print(os.getpid(), _namespace(), file=lock, flush=True)
            if other := running_agent(beside=path):
                raise _running(other[1])
            yield
        finally:
            path.unlink(missing_ok=True)


def running_agent(beside: Path | None = None, namespace: int = 0) -> tuple[str, str] | None:
    """The name and the process id of this network namespace's agent, or that of this inode's."""
    wanted = f"net:[{namespace}]" if namespace else _namespace()
    for path in (path for path in STATE.glob("*.lock") if path != beside):
        with suppress(FileNotFoundError), path.open() as lock:
            pid, _, own = lock.read().strip().partition(" ")
            if own == wanted and not try_lock(lock, fcntl.LOCK_SH):
                return path.stem, pid
    return None


def _locked(path: Path) -> IO[str]:
    while True:
        try:
            STATE.mkdir(mode=0o755, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)  # who can open it can lock it
        except OSError as error:
            raise UserError(f"{STATE}: {error.strerror}; the agent must run as root") from None
        lock = os.fdopen(descriptor, "r+")
        if not try_lock(lock, fcntl.LOCK_EX):
            with lock:
                raise _running(lock.read().partition(" ")[0])
        if os.fstat(descriptor).st_nlink:
            return lock
        lock.close()  # its holder removed it meanwhile


def _namespace() -> str:
    return str(Path("/proc/self/ns/net").readlink())


def _running(pid: str) -> UserError:
    return UserError(f"an agent is running already, as process {pid}")


@contextmanager
def default_control(control: str, agent: str) -> Iterator[None]:
    """Makes `control` this network namespace's default, and puts the old one back afterwards.

    The old one is kept on disk, for the successor of an agent that is killed.
    """
    saved = STATE / f"{agent}.default"
    previous = DEFAULT_CONTROL.read_text().strip()
    if previous != control:
        saved.write_text(previous)
    _set_default(control)
    log.info("set net.ipv4.tcp_congestion_control from %s to %s", previous, control)
    try:
        yield
    finally:
        restore_default(control, agent)


def restore_default(control: str, agent: str) -> None:
    """Undoes `default_control`, also for an earlier agent that was killed."""
    if (saved := STATE / f"{agent}.default").exists():
        if DEFAULT_CONTROL.read_text().strip() == control:  # else the operator has chosen since
            _set_default(previous := saved.read_text())
            log.info("restored net.ipv4.tcp_congestion_control to %s", previous)
        saved.unlink()


def _set_default(control: str) -> None:
    try:
        DEFAULT_CONTROL.write_text(control)
    except OSError as error:
        problem = f"cannot set net.ipv4.tcp_congestion_control to {control}: {error.strerror}"
        raise UserError(problem) from None
