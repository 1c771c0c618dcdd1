"""A gRPC channel for the agent's own client: just enough of HTTP/2 for one Schedule call.

gRPC's own costs as much for each message as the switch does, and would be what is measured.
"""

import asyncio
import socket
import ssl
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import grpc

from mlcc.rpc import SWITCH_NAME, switch_pb2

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


class Channel:
    """It is its own call, too."""

    def __init__(self, address: str, tls: ssl.SSLContext) -> None:
        host, _, port = address.partition(":")
        self._loop, self._tls = asyncio.get_running_loop(), tls
        self._frames = self._data = b""
        self._messages = deque[bytes]()
        self._has_news, self._is_open = asyncio.Event(), asyncio.Event()
        self._has_ended = False
        self._socket = socket.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setblocking(False)
        self._socket.connect_ex((host, int(port)))
        self._fd = self._socket.fileno()
        self._loop.add_writer(self._fd, self._advance)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.cancel()

    def stream_stream(self, *method: object, **codecs: object) -> Callable[[], Self]:
        return lambda: self

    unary_unary = unary_stream = stream_stream

    async def write(self, message: switch_pb2.AgentMessage) -> None:
        await self._is_open.wait()
        data = message.SerializeToString()
        with suppress(OSError):  # the next read tells
            self._socket.sendall(_frame(DATA, 0, 1, struct.pack(">BI", 0, len(data)) + data))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> switch_pb2.SwitchMessage:
        while not self._messages:
            if self._has_ended:
                nothing = grpc.aio.Metadata()
                raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, nothing, nothing)
            self._has_news.clear()
            await self._has_news.wait()
        return switch_pb2.SwitchMessage.FromString(self._messages.popleft())

    def cancel(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._has_news.set()
            self._loop.remove_writer(self._fd)
            self._loop.remove_reader(self._fd)
            self._socket.close()

    def _advance(self) -> None:
        try:
            self._read() if self._is_open.is_set() else self._open()
        except ssl.SSLWantReadError:
            pass
        except (OSError, ValueError):
            self.cancel()

    def _open(self) -> None:
        if not isinstance(self._socket, ssl.SSLSocket):
            self._socket.getpeername()  # it fails if the connection was refused
            self._loop.remove_writer(self._fd)
            self._loop.add_reader(self._fd, self._advance)
            self._socket = self._tls.wrap_socket(
                self._socket, server_hostname=SWITCH_NAME, do_handshake_on_connect=False
            )
        self._socket.do_handshake()
        self._socket.sendall(_opening())
        self._is_open.set()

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
                    self._messages.append(self._data[5:end])
                    self._data = self._data[end:]
                    self._has_news.set()
            elif kind in (SETTINGS, PING) and not flags & ACK:
                self._socket.sendall(_frame(kind, ACK, 0, payload if kind == PING else b""))
            elif kind in (RESET, GOAWAY) or (kind == HEADERS and flags & END_STREAM):
                raise ConnectionResetError
