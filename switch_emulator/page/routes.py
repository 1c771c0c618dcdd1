"""The page's files, and the figures that its script asks for."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources
from typing import Any

from aiohttp import web
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from mlcc.model import JobName, parse_name
from mlcc.rpc import Recent, switch_pb2

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/job.js": ("job.js", "text/javascript"),
    "/page.js": ("page.js", "text/javascript"),
}
POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
POLICY += "img-src data:; frame-ancestors 'none'"


def page_routes(
    picture: Callable[[], Awaitable[tuple[switch_pb2.Status, Any]]],
    savings: Callable[[], Awaitable[switch_pb2.Savings]],
    job: Callable[[JobName, float], Awaitable[tuple[switch_pb2.Pace, Any]]],
) -> list[web.RouteDef]:
    async def status_json() -> bytes:
        status, bursts = await picture()
        return await asyncio.to_thread(_as_json, status, bursts=bursts)

    async def savings_json() -> bytes:
        return await asyncio.to_thread(_as_json, await savings())

    async def job_json(request: web.Request) -> web.Response:
        query = request.query
        try:
            name, ago_s = JobName(int(query["user"]), parse_name(query["name"])), int(query["ago"])
            pace, hosts = await job(name, max(time.time() - ago_s, 1.0))
        except (KeyError, ValueError, OverflowError):
            raise web.HTTPBadRequest(
                text="give a job's user and name, and ago in seconds"
            ) from None
        return _response("application/json", _as_json(pace, hosts=hosts, now=time.time()))

    return [
        web.get("/job.json", job_json),
        *(_route(path, kind, partial(_read, name)) for path, (name, kind) in FILES.items()),
        _route("/status.json", "application/json", Recent(status_json).get),
        _route("/savings.json", "application/json", Recent(savings_json).get),
    ]


def _route(path: str, kind: str, body: Callable[[], Awaitable[bytes]]) -> web.RouteDef:
    async def get(request: web.Request) -> web.Response:
        return _response(kind, await body())

    return web.get(path, get)


def _response(kind: str, body: bytes) -> web.Response:
    headers = {"Content-Type": f"{kind}; charset=utf-8", "Content-Security-Policy": POLICY}
    return web.Response(body=body, headers=headers)


async def _read(name: str) -> bytes:
    return resources.files(__package__).joinpath(name).read_bytes()


def _as_json(message: Message, **extra: object) -> bytes:
    fields = MessageToDict(message, always_print_fields_with_no_presence=True)
    return json.dumps(fields | extra).encode()
