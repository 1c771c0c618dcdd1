"""Real sockets between two hosts of a testbed, and an agent in this process to control them."""

import asyncio
import ctypes
import os
import re
import socket
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

from ccp_agent import Algorithm
from ccp_agent.host import STATE
from ccp_agent.native import Transport
from ccp_agent.runtime import Runtime
from mlcc_lab.testbed import NAMESPACES, address6_of, address_of
from mlcc_lab.testbed.cleanup import agent_name

MODULE_FOLDER = os.environ.get("MLCC_TEST_MODULE")
"""Set in a guest, where the module is built and everything is slow."""

RATE = 600_000 if MODULE_FOLDER else 12_500_000
"""Bytes per second, well below what the machine can carry."""

CWND, PACING_RATE, BYTES_ACKED = "=80xI", "=104xQ", "=120xQ"
UNACKED, SSTHRESH, RETRANSMISSIONS = "=24xI", "=76xI", "=100xI"
CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def eventually(condition, within_s=20):
    deadline = time.monotonic() + within_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return value


def kill(testbed, daemon):
    testbed.daemons[daemon].kill()
    testbed.daemons[daemon].wait()


def is_steered(switch_log, job_pattern):
    """As the switch last decided. It times a job afresh if a lease lapses, as a guest's can."""
    return re.findall(rf"job '{job_pattern}': (.*)", switch_log)[-1:] == ["it is steered"]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def module_script(name, *arguments):
    return run(Path(MODULE_FOLDER, name), *arguments)


@contextmanager
def inside(testbed, node):
    """Sockets that this thread opens meanwhile belong to `node`, and stay there."""
    namespace = NAMESPACES / testbed.namespace(node)
    with Path("/proc/thread-self/ns/net").open() as home, namespace.open() as there:
        assert libc.setns(there.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


def connect(testbed, control=None, *, ipv6=False, count=1):
    """Pairs of a socket on h1 and its peer on h2."""
    family = socket.AF_INET6 if ipv6 else socket.AF_INET
    address = (address6_of if ipv6 else address_of)("h2")
    with inside(testbed, "h2"):
        server = socket.create_server((address, 0), family=family)
    pairs = []
    with server, inside(testbed, "h1"):
        for _ in range(count):
            near = socket.socket(family)
            if control:
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, control.encode())
            near.connect(server.getsockname())
            pairs.append((near, server.accept()[0]))
    return pairs


def abort(*sockets):
    """Closes them with a reset, so that nothing of them lingers."""
    for one in sockets:
        one.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        one.close()


def tcp_info(connection, field):
    return struct.unpack_from(field, connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 256))[0]


class Stream:
    """Sends from h1 to h2 without end."""

    def __init__(self, testbed, control=None, *, ipv6=False):
        [(self.near, self.far)] = connect(testbed, control, ipv6=ipv6)
        self.port = self.near.getsockname()[1]
        self._threads = [threading.Thread(target=work) for work in (self._send, self._receive)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error):
        for end in (self.near, self.far):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        abort(self.near, self.far)

    @property
    def pacing_rate(self):
        return tcp_info(self.near, PACING_RATE)

    @property
    def acked(self):
        return tcp_info(self.near, BYTES_ACKED)

    @property
    def cwnd(self):
        return tcp_info(self.near, CWND)

    def throughput(self, windows=5, window_s=0.3):
        """The median of several windows, so that one stall of the machine does not count."""
        marks = []
        for _ in range(windows + 1):
            time.sleep(window_s)
            marks.append((time.monotonic(), self.acked))
        return median((b - a) / (t - s) for (s, a), (t, b) in pairwise(marks))

    def pin(self, cpu):
        for thread in self._threads:
            os.sched_setaffinity(thread.native_id, {cpu})

    def _send(self):
        chunk = bytes(1 << 18)
        with suppress(OSError):
            while True:
                self.near.sendall(chunk)

    def _receive(self):
        buffer = bytearray(1 << 20)
        with suppress(OSError):
            while self.far.recv_into(buffer, 0, socket.MSG_TRUNC):
                pass


class Recorded:
    def __init__(self, datapath, info):
        self.datapath, self.info = datapath, info
        self.reports = []
        self.closed = False

    def on_report(self, r):
        self.reports.append(r)

    def on_close(self):
        self.closed = True


class Recorder(Algorithm):
    """Runs one program on every flow, and keeps what it is told. `flows` is by local port."""

    def __init__(self, source, fields=()):
        self.source, self.fields = source, fields
        self.flows, self.announced = {}, []

    def datapath_programs(self):
        return {"only": self.source}

    def new_flow(self, datapath, datapath_info):
        self.announced.append(datapath_info.local[1])
        datapath.set_program("only", self.fields)
        flow = self.flows[datapath_info.local[1]] = Recorded(datapath, datapath_info)
        return flow

    def flow_of(self, stream):
        return eventually(lambda: self.flows.get(stream.port))


class Agent:
    """Serves an algorithm on h1 from a thread. `control` is what sockets must name to obey it."""

    def __init__(self, testbed, datapath, algorithm, on_job_event=lambda event: None):
        name = agent_name(testbed.name, "h1")
        (STATE / f"{name}.rig").touch()  # the janitor unloads a datapath that has a file there
        with inside(testbed, "h1"):
            self.transport = Transport.bpf(name) if datapath == "bpf" else Transport.netlink()
        self.control = name if datapath == "bpf" else "ccp"
        self._runtime = Runtime(self.transport, algorithm, on_job_event)
        self._thread = None

    def __enter__(self):
        self.thaw()
        return self

    def __exit__(self, *error):
        self.freeze()
        self.transport.close()

    def thaw(self):
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._runtime.serve())
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def freeze(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()
            self._loop.close()
            self._thread = None

    def _serve(self):
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
