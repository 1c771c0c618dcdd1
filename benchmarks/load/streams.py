"""Just enough of HTTP/2 for one Schedule call on each connection, and a loop to run them.

gRPC's own client costs as much for each message as the switch does, and would be what is measured.
"""

import heapq
import itertools
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import suppress

from mlcc.rpc import SWITCH_NAME

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS, INITIAL_WINDOW, WINDOW = 4, 4, 1 << 30


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def _opening() -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "https",
        ":path": "/mlcc.v1.Switch/Schedule",
        ":authority": SWITCH_NAME,
        "content-type": "application/grpc",
        "te": "trailers",
    }
    literals = "".join(
        f"\0{len(name):c}{name}{len(text):c}{text}" for name, text in headers.items()
    )
    return (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + _frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW, WINDOW))
        + _frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW))
        + _frame(HEADERS, END_HEADERS, 1, literals.encode())
    )


class Loop:
    def __init__(self) -> None:
        self.lateness_s: list[float] = []
        self.poll = select.epoll()
        self.streams: dict[int, Stream] = {}
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def at(self, due: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (due, next(self._order), action))

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end and not until():
            due = self._timers[0][0] if self._timers else end
            if due <= now:
                self.lateness_s.append(now - due)
                heapq.heappop(self._timers)[2]()
            for fd, _ in self.poll.poll(min(max(due - now, 0), 0.1), 8):
                if fd in self.streams:
                    self.streams[fd].advance()


class Stream:
    def __init__(
        self,
        loop: Loop,
        port: int,
        tls: ssl.SSLContext,
        handlers: tuple[Callable[[], None], Callable[[bytes], None], Callable[[], None]],
    ) -> None:
        """The `handlers` are for its opening, a message and its end."""
        self.is_open = False
        self._loop, (self._on_open, self._on_message, self._on_end) = loop, handlers
        self._frames = self._data = b""
        plain = socket.socket()
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.setblocking(False)
        plain.connect_ex(("127.0.0.1", port))
        self._socket, self._tls = plain, tls
        self._fd = plain.fileno()
        loop.streams[self._fd] = self
        loop.poll.register(self._socket, select.EPOLLIN | select.EPOLLOUT)

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # the next read tells
            self._socket.sendall(_frame(DATA, 0, 1, struct.pack(">BI", 0, len(message)) + message))

    def advance(self) -> None:
        try:
            if self.is_open:
                self._read()
            else:
                if not isinstance(self._socket, ssl.SSLSocket):
                    self._loop.poll.modify(self._socket, select.EPOLLIN)
                    self._socket.getpeername()  # it fails if the connection was refused
                    self._socket = self._tls.wrap_socket(
                        self._socket, server_hostname=SWITCH_NAME, do_handshake_on_connect=False
                    )
                self._socket.do_handshake()
                self._socket.sendall(_opening())
                self.is_open = True
                self._on_open()
        except ssl.SSLWantReadError:
            pass
        except (OSError, ValueError):
            self.close()
            self._on_end()

    def close(self) -> None:
        self.is_open = False
        del self._loop.streams[self._fd]
        self._socket.close()

    def _read(self) -> None:
        if not (received := self._socket.recv(1 << 16)):
            raise ConnectionResetError
        self._frames += received
        while len(self._frames) >= 9:
            head, flags, _ = struct.unpack_from(">IBI", self._frames)
            end, kind = 9 + (head >> 8), head & 0xFF
            if len(self._frames) < end:
                return
            payload, self._frames = self._frames[9:end], self._frames[end:]
            if kind == DATA:
                self._data += payload
                while len(self._data) >= (end := 5 + int.from_bytes(self._data[1:5])):
                    message, self._data = self._data[5:end], self._data[end:]
                    self._on_message(message)
            elif kind in (SETTINGS, PING) and not flags & ACK:
                self._socket.sendall(_frame(kind, ACK, 0, payload if kind == PING else b""))
            elif kind in (RESET, GOAWAY) or (kind == HEADERS and flags & END_STREAM):
                raise ConnectionResetError
