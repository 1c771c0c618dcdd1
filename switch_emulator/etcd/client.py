"""The few calls that MLCC makes to etcd, one at a time. A failure moves on to the next server.

They use gRPC, since etcd's HTTP gateway cannot tell a user by a certificate. Of aetcd they use only
the stubs, since its client has no TLS, knows one server, and never renews its token.
"""

import ssl
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from aetcd import rpc
from grpc import StatusCode

from mlcc.config import parse_address, read_text
from mlcc.model import UserError
from mlcc.rpc import AUTHORITY, CERTIFICATE, KEY, Credentials

PREFIX = "/mlcc/"

ANSWER_S = 0.5
"""Short enough to try two more servers within a lease."""

LOGIN_S = 3.0
"""etcd's check of a password is slow by design."""

MAX_CHANGES = 128
"""In one transaction, as etcd allows by default."""

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # so that a new channel sits out no back-off
    ("grpc.max_receive_message_length", 256 << 20),  # the hosts of the largest cluster
]

_BAD_TOKEN = StatusCode.UNAUTHENTICATED, StatusCode.INVALID_ARGUMENT
"""It has expired, or is older than a change to etcd's users."""


class EtcdError(Exception):
    pass


class AccessError(EtcdError):
    """Asking again at once would not help."""


class Entry(NamedTuple):
    value: str
    lease: int
    revision: int


class Login(NamedTuple):
    user: str
    password_file: Path

    def request(self) -> Any:
        password = read_text(self.password_file).strip("\n")
        return rpc.AuthenticateRequest(name=self.user, password=password)


def parse_endpoints(text: str) -> list[str]:
    """Each may begin with http:// or https://, as etcd prints them."""
    urls = [url.strip().rstrip("/") for url in text.split(",")]
    for url in urls:
        parse_address(url.removeprefix("http://").removeprefix("https://"))
    return urls


class Etcd:
    def __init__(self, endpoints: Sequence[str], tls: Path | None, login: Login | None) -> None:
        """The files are read now, for a UserError, and again after each failure."""
        self._urls, self._tls, self._login = deque(endpoints), tls, login
        self._channel: grpc.aio.Channel | None = None
        self._token = ""
        _credentials(tls)
        if login:
            login.request()

    async def grant_lease(self, seconds: int) -> int:
        request = rpc.LeaseGrantRequest(TTL=seconds)
        return int((await self._call(rpc.LeaseStub, "LeaseGrant", request)).ID)

    async def renew_lease(self, lease: int) -> bool:
        """False if it has ended."""
        request = rpc.LeaseKeepAliveRequest(ID=lease)
        return int((await self._call(rpc.LeaseStub, "LeaseKeepAlive", request)).TTL) > 0

    async def revoke_lease(self, lease: int) -> None:
        await self._call(rpc.LeaseStub, "LeaseRevoke", rpc.LeaseRevokeRequest(ID=lease))

    async def read(self, folder: str, after: int = 0) -> tuple[dict[str, Entry], int]:
        """What has changed after that revision, by the rest of its key; and etcd's revision."""
        request = rpc.RangeRequest(**_span(folder), min_mod_revision=after + 1)
        answer = await self._call(rpc.KVStub, "Range", request)
        return _entries(folder, answer.kvs), answer.header.revision

    async def watch(self, folder: str, after: int) -> AsyncIterator[dict[str, Entry]]:
        """What is written after that revision. It ends, or is cancelled, once etcd fails."""
        if self._channel is None:
            return
        create = rpc.WatchCreateRequest(
            **_span(folder), start_revision=after + 1, filters=["NODELETE"]
        )
        requests = iter([rpc.WatchRequest(create_request=create)])
        call = rpc.WatchStub(self._channel).Watch(requests, metadata=self._headers)
        try:
            async for answer in call:
                if answer.canceled:
                    return
                yield _entries(folder, (event.kv for event in answer.events))
        except grpc.aio.AioRpcError:
            return
        finally:
            call.cancel()

    async def write(
        self, changes: Mapping[str, str | None], lease: int = 0, if_absent: Iterable[str] = ()
    ) -> None:
        """None deletes a key. It does nothing if one of `if_absent` is there."""
        absent = [
            {"key": _key(name), "target": "CREATE", "create_revision": 0} for name in if_absent
        ]
        steps = [
            {"request_delete_range": {"key": _key(name)}}
            if value is None
            else {"request_put": {"key": _key(name), "value": value.encode(), "lease": lease}}
            for name, value in changes.items()
        ]
        for i in range(0, len(steps), MAX_CHANGES):
            request = rpc.TxnRequest(compare=absent, success=steps[i : i + MAX_CHANGES])
            await self._call(rpc.KVStub, "Txn", request)

    async def close(self) -> None:
        """The next call connects again."""
        channel, self._channel = self._channel, None
        if channel:
            await channel.close()

    @property
    def _headers(self) -> list[tuple[str, str]]:
        """A server that is cut off from its leader then says so, and does not just wait."""
        return [("hasleader", "true"), *([("token", self._token)] if self._token else [])]

    async def _call(self, stub: Any, method: str, request: object) -> Any:
        url = self._urls[0]
        try:
            try:
                return await self._send(stub, method, request)
            except grpc.aio.AioRpcError as error:
                if not (self._token and error.code() in _BAD_TOKEN):
                    raise
            self._token = ""
            return await self._send(stub, method, request)
        except UserError as error:
            raise AccessError(str(error)) from None
        except grpc.aio.AioRpcError as error:
            self._urls.rotate(-1)
            await self.close()
            if error.code() in (*_BAD_TOKEN, StatusCode.PERMISSION_DENIED):
                remedy = f"see --etcd-user and --etcd-tls, whose user must read and write {PREFIX}"
                raise AccessError(f"{url}: {error.details()}; {remedy}") from None
            raise EtcdError(f"{url}: {(error.details() or error.code().name)[-200:]}") from None

    async def _send(self, stub: Any, method: str, request: object) -> Any:
        channel = self._channel = self._channel or self._open(self._urls[0])
        if self._login and not self._token:
            login = rpc.AuthStub(channel).Authenticate(self._login.request(), timeout=LOGIN_S)
            self._token = (await login).token
        send = getattr(stub(channel), method)
        if isinstance(send, grpc.aio.UnaryUnaryMultiCallable):
            return await send(request, timeout=ANSWER_S, metadata=self._headers)
        call = send(iter([request]), timeout=ANSWER_S, metadata=self._headers)
        for answer in [answer async for answer in call]:
            return answer
        raise EtcdError(f"{self._urls[0]}: it gave no answer")

    def _open(self, url: str) -> grpc.aio.Channel:
        address = url.rpartition("/")[2]
        if self._tls or url.startswith("https:"):
            return grpc.aio.secure_channel(address, _credentials(self._tls), _OPTIONS)
        return grpc.aio.insecure_channel(address, _OPTIONS)


def _credentials(folder: Path | None) -> grpc.ChannelCredentials:
    if folder is None:
        return grpc.ssl_channel_credentials()
    if (folder / CERTIFICATE).exists() or (folder / KEY).exists():
        own = Credentials.read(folder)
        return grpc.ssl_channel_credentials(own.authority, own.key, own.certificate)
    authority = read_text(folder / AUTHORITY)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(folder / AUTHORITY)
    except ssl.SSLError:
        raise UserError(f"{folder / AUTHORITY}: is not a certificate in PEM") from None
    return grpc.ssl_channel_credentials(authority.encode())


def _key(name: str) -> bytes:
    return (PREFIX + name).encode()


def _span(folder: str) -> dict[str, bytes]:
    return {"key": _key(f"{folder}/"), "range_end": _key(f"{folder}0")}


def _entries(folder: str, pairs: Iterable[Any]) -> dict[str, Entry]:
    start = len(_key(f"{folder}/"))
    return {
        pair.key[start:].decode(errors="replace"): Entry(
            pair.value.decode(errors="replace"), pair.lease, pair.mod_revision
        )
        for pair in pairs
    }
