"""The few calls that MLCC makes to etcd. They block, and a failure moves on to the next server."""

from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mlcc.config import parse_address
from mlcc.rpc import AUTHORITY, CERTIFICATE, KEY, split_address

PREFIX = "/mlcc/"

ANSWER_S = 0.5
"""Short enough to try two more servers within a lease."""

MAX_CHANGES = 128
"""In one transaction, as etcd allows by default."""


class EtcdError(Exception):
    pass


class Entry(NamedTuple):
    value: str
    lease: int
    revision: int


def parse_endpoints(text: str) -> list[str]:
    """Each may begin with http:// or https://, as etcd prints them."""
    urls = [url.strip().rstrip("/") for url in text.split(",")]
    for url in urls:
        parse_address(url.removeprefix("http://").removeprefix("https://"))
    return urls


class Etcd:
    def __init__(self, endpoints: Sequence[str], tls: Path | None) -> None:
        from etcd3gw.client import Etcd3Client  # slow to import, and optional

        ca, cert, key = (tls and str(tls / name) for name in (AUTHORITY, CERTIFICATE, KEY))
        self._clients: deque[Any] = deque()
        for url in endpoints:
            host, port = split_address(url.rpartition("/")[2])
            protocol = "https" if tls or url.startswith("https:") else "http"
            client = Etcd3Client(host, port, protocol, ca, key, cert, ANSWER_S, api_path="/v3/")
            client.session.trust_env = False  # a proxy is for the internet
            self._clients.append(client)

    def grant_lease(self, seconds: int) -> int:
        return int(self._post("/lease/grant", {"TTL": seconds})["ID"])

    def renew_lease(self, lease: int) -> bool:
        """False if it has ended."""
        answer = self._post("/lease/keepalive", {"ID": str(lease)})
        if "result" not in answer:
            raise EtcdError("it has no leader")
        return int(answer["result"].get("TTL", 0)) > 0

    def revoke_lease(self, lease: int) -> None:
        self._post("/kv/lease/revoke", {"ID": str(lease)})

    def read(self, folder: str, after: int = 0) -> dict[str, Entry]:
        """What has changed after that revision, by the rest of its key."""
        start = f"{PREFIX}{folder}/"
        span = {"key": _encode(start), "range_end": _encode(start[:-1] + "0")}
        found = self._post("/kv/range", span | {"min_mod_revision": after + 1}).get("kvs", [])
        return {
            _decode(entry["key"]).removeprefix(start): Entry(
                _decode(entry.get("value", "")),
                int(entry.get("lease", 0)),
                int(entry["mod_revision"]),
            )
            for entry in found
        }

    def write(
        self, changes: Mapping[str, str | None], lease: int = 0, if_absent: Iterable[str] = ()
    ) -> None:
        """None deletes a key. It does nothing if one of `if_absent` is there."""
        absent = [
            {"key": _encode(PREFIX + key), "target": "CREATE", "create_revision": 0}
            for key in if_absent
        ]
        steps: list[dict[str, object]] = []
        for name, value in changes.items():
            key = {"key": _encode(PREFIX + name)}
            put = key | {"value": _encode(value or ""), "lease": str(lease)}
            steps.append({"request_delete_range": key} if value is None else {"request_put": put})
        for i in range(0, len(steps), MAX_CHANGES):
            self._post("/kv/txn", {"compare": absent, "success": steps[i : i + MAX_CHANGES]})

    def _post(self, path: str, request: Mapping[str, object]) -> dict[str, Any]:
        with self._client() as client:
            return dict(client.post(client.get_url(path), json=request))

    @contextmanager
    def _client(self) -> Iterator[Any]:
        from etcd3gw.exceptions import Etcd3Exception

        client = self._clients[0]
        try:
            yield client
        except (Etcd3Exception, OSError, ValueError) as error:
            self._clients.rotate(-1)
            cause = str(error)[:200] or type(error).__name__
            raise EtcdError(f"{client.host}:{client.port}: {cause}") from None


def _encode(text: str) -> str:
    return b64encode(text.encode()).decode()


def _decode(text: str) -> str:
    return b64decode(text).decode(errors="replace")
