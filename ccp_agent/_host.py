"""What the agent reads from its host, and the one setting that it changes."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from socket import AF_INET, AF_INET6

import psutil

from mlcc._errors import UserError

STATE = Path("/run/mlcc")
DEFAULT_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")
AVAILABLE_CONTROLS = Path("/proc/sys/net/ipv4/tcp_available_congestion_control")

log = logging.getLogger(__name__)


def addresses() -> list[str]:
    """Those by which another host could reach this one."""
    found = (
        ip_address(entry.address.partition("%")[0])
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (AF_INET, AF_INET6)
    )
    return [str(address) for address in found if not (address.is_loopback or address.is_link_local)]


def link_rate() -> float:
    """Of the fastest NIC that is up, in bytes per second; 0 if none says.

    Bridges and veth pairs claim 10 Gbit/s whatever they carry, so they count only where there is
    nothing else, as in a container.
    """
    speeds = {name: stats.speed for name, stats in psutil.net_if_stats().items() if stats.isup}
    real = [
        speed
        for name, speed in speeds.items()
        if any(Path("/sys/class/net", name, part).exists() for part in ("device", "bonding"))
    ]
    return max(real or speeds.values(), default=0) * 1e6 / 8


@contextmanager
def sole_agent(name: str) -> Iterator[None]:
    """Holds the lock of the agent `name`. The kernel frees it however the process ends."""
    try:
        STATE.mkdir(exist_ok=True)
        lock = (STATE / f"{name}.lock").open("a+")
    except OSError as error:
        raise UserError(f"{STATE}: {error.strerror}; the agent must run as root") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise UserError(f"an agent is running already, as process {lock.read()}") from None
        lock.truncate(0)
        print(os.getpid(), end="", file=lock, flush=True)
        yield


@contextmanager
def default_control(control: str, agent: str) -> Iterator[None]:
    """Makes `control` this network namespace's default, and puts the old one back afterwards.

    The old one is kept on disk, for the successor of an agent that is killed.
    """
    saved = STATE / f"{agent}.default"
    previous = DEFAULT_CONTROL.read_text().strip()
    if previous != control:
        saved.write_text(previous)
    elif saved.exists():
        previous = saved.read_text()
    _set_default(control)
    log.info("set net.ipv4.tcp_congestion_control from %s to %s", previous, control)
    try:
        yield
    finally:
        if DEFAULT_CONTROL.read_text().strip() == control:  # else the operator has chosen since
            _set_default(previous)
            log.info("restored net.ipv4.tcp_congestion_control to %s", previous)
        saved.unlink(missing_ok=True)


def _set_default(control: str) -> None:
    try:
        DEFAULT_CONTROL.write_text(control)
    except OSError as error:
        problem = f"cannot set net.ipv4.tcp_congestion_control to {control}: {error.strerror}"
        raise UserError(problem) from None
