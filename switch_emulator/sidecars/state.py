"""Keeps a copy of the switch's state file in ConfigMaps, so that it needs no volume or fixed node.

Each switch has a slot: the ConfigMap mlcc-state-N. It names the pod that holds it, and has the
start of the compressed file and the names of the ConfigMaps with the rest. Those are written first,
so a copy is replaced at once or not at all. A new pod takes a slot only when its holder has ended,
which is after that pod's last copy.
"""

import asyncio
import gzip
import logging
import sqlite3
import time
import zlib
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from mlcc.model import UserError
from switch_emulator.history import Orders, Store
from switch_emulator.sidecars.api import Api, Object, retry

FILE, PART = "switch.sqlite", "switch.sqlite.gz"
PART_BYTES = 1_000_000
"""A ConfigMap holds 1 MiB."""

POLL_S = 0.5
MIN_INTERVAL_S, BYTES_PER_S = 60.0, 20_000
"""These limit what savings cost the cluster's etcd. An order is copied at once."""

OWNER = "mlcc-topology"
"""A ConfigMap of the chart, so that uninstalling removes the copies."""

log = logging.getLogger(__name__)


class StateKeeper:
    def __init__(self, api: Api, folder: Path, pod: str, switches: int) -> None:
        self._api, self._file, self._pod = api, folder / FILE, pod
        self._slots = [f"mlcc-state-{number}" for number in range(switches)]
        self._slot = ""
        """Empty unless this pod holds one and has restored it."""
        self._saved_version: int | None = None
        self._due_at = 0.0

    async def run(self, ready: Path) -> None:
        if not (head := await retry(self._take_slot)):
            log.info("waiting for an earlier pod to save its state and end")
        while not head:
            await asyncio.sleep(POLL_S)
            head = await retry(self._take_slot)
        if not ready.exists():  # or else only this container has restarted
            await retry(lambda: self._restore(head))
            ready.touch()
        self._slot = head["metadata"]["name"]
        saved_orders = None
        while True:
            if self._version() != self._saved_version:
                orders = self._orders()
                if orders != saved_orders or time.monotonic() >= self._due_at:
                    await retry(self.save)
                    saved_orders = orders
            await asyncio.sleep(POLL_S)

    async def save(self) -> None:
        if not self._slot or (version := self._version()) in (None, self._saved_version):
            return
        try:
            packed = await asyncio.to_thread(self._pack)
        except sqlite3.Error as error:
            log.warning("cannot copy %s: %s", self._file, error)
            return
        head = await self._api.find(self._path(self._slot)) or await self._hold(self._slot, {})
        if (holder := head.get("data", {}).get("holder")) != self._pod:
            raise UserError(f"the pod {holder} has taken over {self._slot}")
        copy = int(head["data"].get("copy", 0)) + 1
        first, *rest = (packed[at : at + PART_BYTES] for at in range(0, len(packed), PART_BYTES))
        names = [await self._add_part(head, copy, part) for part in rest]
        head["data"] |= {"copy": str(copy), "parts": " ".join(names)}
        await self._api.call("PUT", self._path(self._slot), head | _holding(first))
        earlier = f"mlcc/state={self._slot},mlcc/copy<{copy}"
        await self._api.call("DELETE", self._path(), labelSelector=earlier)
        self._saved_version = version
        self._due_at = time.monotonic() + max(MIN_INTERVAL_S, len(packed) / BYTES_PER_S)

    async def _take_slot(self) -> Object | None:
        """Of pods that try at once, all but one get a conflict."""
        heads = {slot: await self._api.find(self._path(slot)) or {} for slot in self._slots}
        holders = {slot: head.get("data", {}).get("holder") for slot, head in heads.items()}
        for slot, holder in holders.items():
            if holder == self._pod:
                return heads[slot]
        for slot, head in heads.items():
            if not (holders[slot] and await self._may_run(holders[slot])):
                return await self._hold(slot, head)
        return None

    async def _hold(self, slot: str, head: Object) -> Object:
        method, path = ("PUT", self._path(slot)) if head else ("POST", self._path())
        owner = await self._api.call("GET", self._path(OWNER))
        head.setdefault("metadata", {"name": slot}).update(_owned_by(owner))
        head.setdefault("data", {})["holder"] = self._pod
        return await self._api.call(method, path, head)

    async def _may_run(self, name: str) -> bool:
        pod = await self._api.find(self._api.path(f"pods/{name}"))
        if not pod or pod["status"]["phase"] in ("Succeeded", "Failed"):
            return False
        # The end of its grace period. A pod on a lost node stays listed after that.
        deadline = pod["metadata"].get("deletionTimestamp")
        return not deadline or datetime.now(UTC) < datetime.fromisoformat(deadline)

    async def _restore(self, head: Object) -> None:
        if "binaryData" not in head:
            return
        slot, names = head["metadata"]["name"], head["data"].get("parts", "").split()
        items = [head, *[await self._api.find(self._path(name)) or {} for name in names]]
        try:
            content = gzip.decompress(b"".join(b64decode(i["binaryData"][PART]) for i in items))
        except (KeyError, EOFError, gzip.BadGzipFile, zlib.error):
            # It may hold a pause, so the switch must not start without it.
            fix = "put a copy back, or delete it to start afresh"
            raise UserError(f"the ConfigMap {slot} is damaged or lacks a part; {fix}") from None
        self._file.write_bytes(content)
        log.info("restored %d bytes from %s", len(content), slot)

    async def _add_part(self, head: Object, copy: int, part: bytes) -> str:
        labels = {"mlcc/state": self._slot, "mlcc/copy": str(copy)}
        metadata = {"generateName": f"{self._slot}-", "labels": labels} | _owned_by(head)
        made = await self._api.call("POST", self._path(), {"metadata": metadata} | _holding(part))
        return str(made["metadata"]["name"])

    def _pack(self) -> bytes:
        """Through SQLite, which waits for a write in progress."""
        with closing(sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True)) as database:
            content = database.serialize()
        return gzip.compress(content, compresslevel=1)

    def _version(self) -> int | None:
        with suppress(FileNotFoundError):
            return self._file.stat().st_mtime_ns
        return None

    def _orders(self) -> Orders | None:
        with suppress(UserError):  # the switch reports a damaged file
            return Store(self._file).read_orders()
        return None

    def _path(self, name: str = "") -> str:
        return self._api.path(f"configmaps/{name}".rstrip("/"))


def _holding(part: bytes) -> Object:
    return {"binaryData": {PART: b64encode(part).decode()}}


def _owned_by(config_map: Object) -> Object:
    owner = {key: config_map["metadata"][key] for key in ("name", "uid")}
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", **owner}]}
