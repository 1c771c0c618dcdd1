"""The whole datapath, built for user space (kernel/user/tcp.h), with verbs that tell a story.

Windows are in packets of 1,000 bytes, and times in seconds.
"""

import ctypes
import struct
import subprocess
import tempfile
from collections import namedtuple
from functools import cache
from pathlib import Path

import wire

KERNEL = Path(__file__).parents[2] / "kernel"
MSS, SOCKETS = 1000, 8
WRITE, ACK, ECHO, SET_RTT, ADVANCE, LOSE, TIME_OUT, UNDO, SET_TOS, CLOSE = range(10)

Burst = namedtuple("Burst", "job at_us silence_us acked queued_us paused_us paused_squares")
Progress = namedtuple(
    "Progress", "transfer at_us acked job_acked busy_us queued_us local_us resent busy_sockets"
)
Outlasted = namedtuple("Outlasted", "sid")
Claim = namedtuple("Claim", "number priority_ns lasts_ns fall speed")
Measure = namedtuple("Measure", "sid values")


class View(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in ("cwnd", "ssthresh", "in_flight", "pacing_rate", "paced", "tos")
    )


@cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        sources = [KERNEL / name for name in ("ccp/messages.c", "user/flow.c", "user/tcp.c")]
        path = f"{folder}/ccp.so"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", path, *sources], check=True)
        built = ctypes.CDLL(path)
    built.ccp_user_new.restype = built.ccp_host_new.restype = ctypes.POINTER(ctypes.c_char)
    built.ccp_host_view.restype = View
    return built


class Numbers:
    """In place of the agent's voices: each has its own id for its number on the board."""

    def follow(self, job, plan):
        pass

    def number(self, voice):
        return voice


class Host:
    """It is a transport too, for the agent's own classes."""

    def __init__(self, *, leased=True, rtt=0.0001):
        self._host = library().ccp_host_new()
        self.now = 1.0
        self.sockets = [Socket(self, i) for i in range(SOCKETS)]
        if leased:
            self.deliver(wire.ATTACH)
            self.lease(4000)
        for socket in self.sockets:
            socket.do(SET_RTT, round(rtt * 1e6))
            socket.ack(0)  # which announces it

    def lease(self, seconds):
        self.deliver(wire.lease(round(seconds * 1e6)))

    def deliver(self, message, sid=0):
        assert library().ccp_host_deliver(self._host, message, ctypes.c_size_t(len(message))) == 0

    def advance(self, seconds):
        self.now += seconds
        self.sockets[0].do(ADVANCE, round(seconds * 1e6))

    def hear(self, number, priority_s, lasts_s=1.0, fall=0, speed=4096):
        """As from the relay."""
        self.deliver(wire.claim(number, round(priority_s * 1e9), fall, round(lasts_s * 1e9), speed))

    def adds_up(self):
        return bool(library().ccp_host_adds_up(self._host) & 0xFF)

    def read(self, *kinds):
        """The messages of these kinds that it has sent since the last call."""
        buffer = ctypes.create_string_buffer(1 << 16)
        length = library().ccp_host_read(self._host, buffer)
        data, messages = buffer.raw[:length], []
        while data:
            kind, size, sid = struct.unpack_from("<HHI", data)
            if kind == wire.MEASURE:
                messages.append(Measure(sid, struct.unpack(f"<{size // 8 - 2}Q", data[16:size])))
            elif kind == 70:
                messages.append(Burst(sid, *struct.unpack_from("<6Q", data, 8)))
            elif kind == 71:
                messages.append(Progress(sid, *struct.unpack_from("<7QI", data, 8)))
            elif kind == 72:
                messages.append(Outlasted(sid))
            elif kind == wire.CLAIM:
                messages.append(Claim(sid, *struct.unpack_from("<qIhH", data, 8)))
            data = data[size:]
        return [message for message in messages if isinstance(message, kinds)]


class Socket:
    def __init__(self, host, index):
        self.host, self.sid = host, index + 1

    def __getattr__(self, name):
        return getattr(library().ccp_host_view(self.host._host, self.sid - 1), name)

    @property
    def dscp(self):
        return self.tos >> 2

    def do(self, verb, amount=0):
        library().ccp_host_do(self.host._host, self.sid - 1, verb, amount)

    def write(self, size=10**9):
        self.do(WRITE, size)

    def ack(self, packets=1):
        self.do(ACK, packets)

    def rounds(self, count, rtt):
        """Each acknowledges what is in flight, a packet at a time, over one round trip."""
        for _ in range(count):
            for _ in range(packets := self.in_flight):
                self.host.advance(rtt / packets)
                self.ack()

    def drain(self, step=0.0001):
        while self.in_flight:
            self.host.advance(step)
            self.ack(self.in_flight)
