"""Serves the page's three files, and the figures that its script asks for."""

import asyncio
import json
import logging
import re
import socket
import ssl
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from mlcc.model import UserError
from mlcc.rpc import AUTHORITY, CERTIFICATE, KEY, is_loopback, split_address, switch_pb2

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
POLICY += "img-src data:; frame-ancestors 'none'"

MAX_READERS, READ_S, ANSWER_S = 16, 10.0, 60.0
"""Connections at a time, how long each may dawdle, and how long the switch may take."""

Picture = Callable[[], Coroutine[Any, Any, tuple[switch_pb2.Status, Any]]]
Savings = Callable[[], Coroutine[Any, Any, switch_pb2.Savings]]

log = logging.getLogger(__name__)


@contextmanager
def serve_page(
    address: str | None, tls: Path | None, picture: Picture, savings: Savings
) -> Iterator[None]:
    """With `tls`, a reader needs a certificate of the cluster, as `mlcc status` does."""
    if address is None:
        yield
        return
    try:
        server = _Server(address, tls, picture, savings)
    except OSError as error:
        raise UserError(f"cannot serve the page on {address}: {error.strerror}") from None
    scheme, host = "https" if tls else "http", address.rpartition(":")[0]
    log.info("the page is on %s://%s:%d/", scheme, host, server.socket.getsockname()[1])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class _Server(ThreadingHTTPServer):
    def __init__(self, address: str, tls: Path | None, picture: Picture, savings: Savings) -> None:
        host, port = split_address(address)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.is_local = is_loopback(address) and not tls
        self._picture, self._savings = picture, savings
        self._loop = asyncio.get_running_loop()
        self._readers = threading.Semaphore(MAX_READERS)
        super().__init__((host, port), _Handler)
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls / AUTHORITY)
            context.load_cert_chain(tls / CERTIFICATE, tls / KEY)
            context.verify_mode = ssl.CERT_REQUIRED
            # Each reader's own thread shakes hands, so that a slow one keeps nobody waiting.
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._readers.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # it has left, or has no certificate
                super().finish_request(request, client_address)
        finally:
            self._readers.release()

    def figures(self, path: str) -> object:
        if path == "/savings.json":
            return _as_dict(
                asyncio.run_coroutine_threadsafe(self._savings(), self._loop).result(ANSWER_S)
            )
        status, bursts = asyncio.run_coroutine_threadsafe(self._picture(), self._loop).result(
            ANSWER_S
        )
        return _as_dict(status) | {"bursts": bursts}


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = READ_S

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        host = re.sub(r":\d+$", "", self.headers.get("Host", ""))
        # Another site's script could otherwise point a name of its own at this machine.
        if self.server.is_local and not is_loopback(f"{host}:0"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif path in FILES:
            name, kind = FILES[path]
            self._send(resources.files(__package__).joinpath(name).read_bytes(), kind)
        elif path in ("/status.json", "/savings.json"):
            self._send(json.dumps(self.server.figures(path)).encode(), "application/json")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: Any) -> None:
        """A page asks every second."""

    def _send(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)


def _as_dict(message: Message) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True)
