"""Calls to Kubernetes's API server, as the pod's service account."""

import asyncio
import json
import logging
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import aiohttp

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT_S, WATCH_S, RETRY_S = 10, 300, 2

Object = dict[str, Any]
_T = TypeVar("_T")

log = logging.getLogger(__name__)


class ApiError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(f"Kubernetes's API server fails: {message}")
        self.status = status


class Api:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.namespace = (ACCOUNT / "namespace").read_text()
        self._session = session

    def path(self, resource: str) -> str:
        """Of a core resource in this pod's namespace."""
        return f"/api/v1/namespaces/{self.namespace}/{resource}"

    async def call(
        self, method: str, path: str, body: Object | None = None, **query: str
    ) -> Object:
        async with self._request(method, path, body, query, TIMEOUT_S) as answer:
            item: Object = await answer.json()
            return item

    async def find(self, path: str) -> Object | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def watch(self, path: str, fields: str) -> AsyncIterator[Object]:
        """The objects that match now, and then each change for WATCH_S."""
        query = {"watch": "true", "fieldSelector": fields, "timeoutSeconds": str(WATCH_S)}
        query["resourceVersion"] = "0"  # from the server's cache, which need not catch up first
        async with self._request("GET", path, None, query, WATCH_S + TIMEOUT_S) as answer:
            async for line in answer.content:
                if (event := json.loads(line))["type"] == "ERROR":
                    raise ApiError(event["object"]["message"])
                if event["type"] in ("ADDED", "MODIFIED"):
                    yield event["object"]

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Object | None, query: dict[str, str], timeout_s: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        token = (ACCOUNT / "token").read_text()  # the kubelet rotates it
        try:
            async with self._session.request(
                method,
                path,
                json=body,
                params=query,
                headers={"Authorization": f"Bearer {token}"},
                timeout=aiohttp.ClientTimeout(timeout_s),
            ) as answer:
                if not answer.ok:
                    raise ApiError((await answer.text()).strip(), answer.status)
                yield answer
        except (aiohttp.ClientError, TimeoutError, json.JSONDecodeError) as error:
            raise ApiError(str(error) or "no answer in time") from None


@asynccontextmanager
async def connect() -> AsyncIterator[Api]:
    host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
    # Python 3.13's default context is strict, and refuses the authority of an older EKS cluster.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(ACCOUNT / "ca.crt")
    async with aiohttp.ClientSession(
        f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        connector=aiohttp.TCPConnector(ssl=tls),
        read_bufsize=4 << 20,  # a watch has a line for each object, which the server caps at 3 MB
    ) as session:
        yield Api(session)


async def retry(attempt: Callable[[], Awaitable[_T]]) -> _T:
    """A sidecar that exited would make its pod unready, and so cut the agents off."""
    while True:
        try:
            return await attempt()
        except ApiError as error:
            log.warning("%s", error)
            await asyncio.sleep(RETRY_S)
