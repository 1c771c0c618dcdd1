"""Placement advice over HTTP, for Slurm's and Kubernetes's plugins in deploy/schedulers/.

    POST /slurm?count=N         a host list  ->  the chosen hosts as one
    POST /kubernetes/prioritize as a scheduler's extender

It is no harm if it fails or is late: the job is then placed as it would have been.
"""

import json
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from mlcc.model import JOB_LABELS, UserError, format_hostlist, parse_count, parse_hostlist
from mlcc.rpc import split_address, switch_pb2
from switch_emulator.server.adviser import Adviser

HOSTS_LABEL, LIKE_LABEL = "mlcc/hosts", "mlcc/like"
MAX_SCORE = 10

HELD_S = 10.0
"""Hosts are offered to no other job for this long, by when their scheduler shows them as taken."""

KEPT_S, MAX_KEPT = 300.0, 10_000
"""A group of pods keeps its advice for this long."""

MAX_BYTES, READ_S = 4 << 20, 0.2

REST = 3
"""After each answer, as a multiple of its time. Anyone may ask, and agents must not wait for it."""

log = logging.getLogger(__name__)


@contextmanager
def serve_advice(address: str | None, adviser: Adviser) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        server = _Server(address, adviser)
    except OSError as error:
        raise UserError(f"cannot serve advice on {address}: {error.strerror}") from None
    log.info("advice is on %s:%d", address.rpartition(":")[0], server.socket.getsockname()[1])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class _Server(HTTPServer):
    """One question at a time, so that no two jobs are sent to the same hosts."""

    def __init__(self, address: str, adviser: Adviser) -> None:
        host, port = split_address(address)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self._adviser = adviser
        self._held: dict[str, float] = {}
        self._groups: dict[tuple[str, str], tuple[set[str], float]] = {}

    def process_request(self, request: Any, client_address: Any) -> None:
        start = time.thread_time()
        with suppress(OSError):
            super().process_request(request, client_address)
        time.sleep((time.thread_time() - start) * REST)

    def for_slurm(self, query: dict[str, list[str]], body: str) -> str:
        count, like = parse_count(query["count"][0]), query.get("like", [""])[0]
        return format_hostlist(self._place(count, parse_hostlist(",".join(body.split())), like))

    def for_kubernetes(self, body: str) -> str:
        question, now = json.loads(body), time.monotonic()
        pod, nodes = question["Pod"]["metadata"], sorted(question["NodeNames"])
        labels = pod.get("labels", {})
        group = pod["namespace"], next(filter(None, map(labels.get, JOB_LABELS)), "")
        kept = list(self._groups.items())[-MAX_KEPT:]
        self._groups = {key: own for key, own in kept if own[1] > now}
        if group[1] and HOSTS_LABEL in labels and group not in self._groups:
            like = f"{group[0]}/{labels[LIKE_LABEL]}" if LIKE_LABEL in labels else ""
            self._groups[group] = set(), now + KEPT_S  # so that its pods are all treated alike
            self._groups[group][0].update(
                self._place(parse_count(labels[HOSTS_LABEL]), nodes, like)
            )
        chosen, _ = self._groups.get(group, ((), 0.0))
        return json.dumps([{"Host": node, "Score": MAX_SCORE} for node in nodes if node in chosen])

    def _place(self, count: int, free: list[str], like: str) -> list[str]:
        now = time.monotonic()
        self._held = {host: until for host, until in self._held.items() if until > now}
        free = [host for host in free if host not in self._held]
        like = like if self._adviser.knows(like) else ""
        hosts = self._adviser.place(
            switch_pb2.PlaceRequest(count=count, free=free, like=like)
        ).hosts
        self._held |= dict.fromkeys(hosts, now + HELD_S)
        log.info("advised %r", format_hostlist(hosts))
        return list(hosts)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = READ_S

    def do_POST(self) -> None:
        url = urlsplit(self.path)
        try:
            if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= MAX_BYTES:
                raise ValueError(f"a question may have {MAX_BYTES} bytes")
            body = self.rfile.read(size).decode()
            if url.path == "/slurm":
                self._send(HTTPStatus.OK, self.server.for_slurm(parse_qs(url.query), body))
            elif url.path == "/kubernetes/prioritize":
                self._send(HTTPStatus.OK, self.server.for_kubernetes(body))
            else:
                self._send(HTTPStatus.NOT_FOUND, "ask /slurm or /kubernetes/prioritize")
        except KeyError as error:
            self._send(HTTPStatus.BAD_REQUEST, f"{error} is missing")
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            self._send(HTTPStatus.BAD_REQUEST, str(error))

    def log_message(self, format: str, *args: Any) -> None:
        """Advice is logged where it is given."""

    def _send(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(text.encode(errors="backslashreplace"))
