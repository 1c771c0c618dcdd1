"""A daemon's one HTTP application, on its event loop. It is slow to import, so few commands do.

Each connection carries one request, and has a deadline. An address that has too many closes its
oldest, so clients that are slow or idle keep nobody out.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from mlcc.config import split_address
from mlcc.model import UserError

MAX_CONNECTIONS = 128
"""Of one address, with those that are still in the TLS handshake."""

MAX_BODY_BYTES = 4 << 20
"""Enough for the names of 100,000 nodes."""

HEADERS_S, ANSWER_S = 10.0, 60.0
"""A client has this long to send its headers, and then this long until it has the whole answer."""

ACCEPT_RETRY_S = 0.1

_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_CLIENTS_FAULTS = HttpProcessingError, web.RequestPayloadError, ConnectionError
"""aiohttp would log a traceback for each."""

log = logging.getLogger(__name__)
log.addFilter(lambda line: not (line.exc_info and isinstance(line.exc_info[1], _CLIENTS_FAULTS)))


class Service(NamedTuple):
    """Those with one address share a port, which has TLS if any of them has."""

    name: str
    address: str
    routes: Sequence[web.RouteDef]
    tls: ssl.SSLContext | None = None
    default: Handler | None = None
    """Answers for any other path, if the service has its address to itself."""


@dataclass
class _Port:
    listener: socket.socket
    services: list[Service] = field(default_factory=list)

    @property
    def routes(self) -> list[web.RouteDef]:
        return [route for service in self.services for route in service.routes]


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server, port: _Port, deadline: asyncio.Timeout) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            logger=log,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
        )
        self.port, self.deadline, self.closed = port, deadline, asyncio.Event()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.closed.set()


@contextmanager
def serve_http(services: Sequence[Service]) -> Iterator[dict[str, str]]:
    """Yields each service's address by its name, with the real port in place of 0."""
    ports: dict[Any, _Port] = {}
    addresses = {}
    with ExitStack() as stack:
        for service in services:
            host, number = split_address(service.address)
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                where: Any = socket.getaddrinfo(host, number, family)[0][4]
                if where not in ports:
                    listener = socket.create_server(
                        where, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=":" in host
                    )
                    ports[where] = _Port(stack.enter_context(listener))
            except (OSError, ValueError) as error:
                why = str(getattr(error, "strerror", error)).partition(" (while")[0]
                raise UserError(
                    f"cannot serve {service.name} on {service.address}: {why}"
                ) from None
            ports[where].services.append(service)
            number = ports[where].listener.getsockname()[1]
            addresses[service.name] = f"{service.address.rpartition(':')[0]}:{number}"
        serving = asyncio.create_task(_serve(list(ports.values()), stack.pop_all()))
    try:
        yield addresses
    finally:
        serving.cancel()


async def _serve(ports: list[_Port], listeners: ExitStack) -> None:
    application = web.Application(middlewares=[_dispatch], client_max_size=MAX_BODY_BYTES)
    application.add_routes(route for port in ports for route in port.routes)
    application.on_response_prepare.append(_add_headers)
    runner = web.AppRunner(application, handler_cancellation=True)
    with listeners:
        await runner.setup()
        assert runner.server
        await asyncio.gather(*(_accept(runner.server, port) for port in ports))


async def _accept(server: web.Server, port: _Port) -> None:
    connections: list[asyncio.Task[None]] = []
    port.listener.setblocking(False)
    try:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(port.listener)
            except OSError:  # the process is out of files, or the client has left
                await asyncio.sleep(ACCEPT_RETRY_S)
                continue
            connections = [task for task in connections if not task.done()]
            if len(connections) == MAX_CONNECTIONS:
                connections.pop(0).cancel()
            connections.append(asyncio.create_task(_converse(server, port, client)))
    finally:
        for task in connections:
            task.cancel()


async def _converse(server: web.Server, port: _Port, client: socket.socket) -> None:
    tls = next((service.tls for service in port.services if service.tls), None)
    with suppress(OSError):  # it is late, has left, or has no certificate
        async with asyncio.timeout(HEADERS_S) as deadline:
            connection, loop = _Connection(server, port, deadline), asyncio.get_running_loop()
            transport, _ = await loop.connect_accepted_socket(lambda: connection, client, ssl=tls)
            try:
                await connection.closed.wait()
            finally:
                if not connection.closed.is_set():
                    transport.abort()


@web.middleware
async def _dispatch(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Serves at each address only what was asked for there."""
    connection = cast(_Connection, request.protocol)
    with suppress(RuntimeError):  # it is being closed
        connection.deadline.reschedule(asyncio.get_running_loop().time() + ANSWER_S)
    routes, (first, *others) = connection.port.routes, connection.port.services
    if any(route.handler == request.match_info.handler for route in routes):
        return await handler(request)
    if first.default and not others:
        return await first.default(request)
    raise web.HTTPNotFound(text="ask " + " or ".join(f"{r.method} {r.path}" for r in routes))


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS, Connection="close")
    response.force_close()
