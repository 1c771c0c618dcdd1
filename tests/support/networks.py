"""A network namespace with nothing but loopback, for servers that run in the test's own process."""

import ctypes
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def own_network():
    """For this thread, and the threads and processes that it starts. Yields its path."""
    with Path("/proc/thread-self/ns/net").open() as home:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield f"/proc/{threading.get_native_id()}/ns/net"
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


def join_network(path):
    with Path(path).open() as there:
        assert libc.setns(there.fileno(), CLONE_NEWNET) == 0
