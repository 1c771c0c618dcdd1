"""Puts the page, the advice and the metrics on one HTTP application, under the access rules."""

import argparse
import logging
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from aiohttp import web

from mlcc.rpc import AUTHORITY, CERTIFICATE, KEY, is_loopback, metrics_service
from mlcc.web import Service, serve_http
from switch_emulator.page import page_routes
from switch_emulator.server import Access, Caller, Right, SwitchService
from switch_emulator.web.advice import advice_routes

log = logging.getLogger(__name__)


@contextmanager
def serve_web(args: argparse.Namespace, switch: SwitchService, access: Access) -> Iterator[None]:
    tls = _context(args.tls) if args.tls else None

    def guarded(name: str, address: str, right: Right, routes: Sequence[web.RouteDef]) -> Service:
        check = partial(_check, access, right, is_local=is_loopback(address) and not tls)
        return Service(name, address, [_guard(route, check) for route in routes], tls)

    services = []
    if args.metrics:  # these have TLS only where they share an address
        metrics = metrics_service(args.metrics, switch.measure)
        check = partial(_check, access, Right.READ, is_local=False)
        services.append(metrics._replace(routes=[_guard(route, check) for route in metrics.routes]))
    if args.advice:
        routes = advice_routes(switch.adviser)
        services.append(guarded("advice", args.advice, Right.HOLD_HOSTS, routes))
    if args.page:
        routes = page_routes(switch.picture, switch.savings, switch.job)
        services.append(guarded("the page", args.page, Right.READ, routes))
    with serve_http(services) as addresses:
        if args.metrics:
            log.info("metrics are on %s", addresses["metrics"])
        if args.advice:
            log.info("advice is on %s", addresses["advice"])
        if args.page:
            log.info("the page is on %s://%s/", "https" if tls else "http", addresses["the page"])
        yield


def _context(folder: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_verify_locations(folder / AUTHORITY)
    context.load_cert_chain(folder / CERTIFICATE, folder / KEY)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def _guard(route: web.RouteDef, check: "partial[None]") -> web.RouteDef:
    async def handle(request: web.Request) -> web.StreamResponse:
        check(request)
        return await route.handler(request)

    return web.route(route.method, route.path, handle)


def _check(access: Access, right: Right, request: web.Request, *, is_local: bool) -> None:
    # Another site's script could point a name of its own at this machine, or post as the user
    # whose browser runs it.
    host = re.sub(r":\d+$", "", request.headers.get("Host", ""))
    if is_local and not is_loopback(f"{host}:0"):
        raise web.HTTPForbidden(text="ask for this address as localhost or by its number")
    if right is not Right.READ and "Origin" in request.headers:
        raise web.HTTPForbidden(text=f"a web page may not {right.value}")
    client, server = (request.get_extra_info(end) for end in ("peername", "sockname"))
    if not (client and server):
        raise web.HTTPForbidden(text="the connection is closed")
    certificate = request.get_extra_info("peercert") or {}
    names = [str(name).encode() for _, name in certificate.get("subjectAltName", ())]
    if refusal := access.refusal(Caller(client[:2], server[:2], names), right):
        raise web.HTTPForbidden(text=refusal)
