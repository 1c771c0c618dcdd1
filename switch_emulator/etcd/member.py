"""This switch's place among the others. All agreement is etcd's.

    live/members/ADDRESS   the operator's orders' jobs that run there   under the switch's lease
    live/shares/N          the address of the switch that has share N   under that switch's lease
    live/paused/JOB, live/weights/JOB
    hosts/HOST             its addresses, for switches whose jobs send there

A host's pod, or else its rack, falls into one of SHARES shares. A share goes to the member that
hashes highest with it, so one that comes or goes moves only its own. A switch takes a share only
while nobody has it, and serves it only while its lease is sure to hold.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from zlib import crc32

from mlcc.model import Topology
from switch_emulator.etcd.client import MAX_CHANGES, AccessError, Entry, Etcd, EtcdError
from switch_emulator.history import Orders

SHARES = 64

LEASE_S, POLL_S = 2, 0.25
"""The shortest lease that etcd grants by default."""

REFUSED_S = 1.0
"""Between tries while etcd refuses this user. Each costs it the check of a password."""

log = logging.getLogger(__name__)


class Member:
    def __init__(self, etcd: Etcd, address: str, topology: Topology) -> None:
        self.epoch = 0
        self.orders: Orders | None = None
        """None until they have been read."""
        self.others: list[str] = []
        self.running_elsewhere: set[str] = set()
        self.running: list[str] = []
        """The jobs with an order that run here. The caller keeps it up to date."""
        self.on_shares: Callable[[], None] = lambda: None
        self.on_orders: Callable[[Orders], None] = lambda orders: None
        self.on_hosts: Callable[[dict[str, str]], None] = lambda host_at: None
        self._etcd, self._address, self._topology = etcd, address, topology
        self._lease, self._sure_until = 0, 0.0
        self._owners: dict[int, str] = {}
        self._own: set[int] = set()
        self._failure = ""
        self._hosts: dict[str, str] = {}  # as etcd has them
        self._unsaved_hosts: dict[str, str] = {}
        self._hosts_revision = 0
        self._watch: asyncio.Task[None] | None = None
        self._calling = asyncio.Lock()

    @property
    def problem(self) -> str:
        if time.monotonic() < self._sure_until:
            return ""
        return f"the switch serves no host without etcd: {self._failure or 'it has no lease'}"

    @property
    def warning(self) -> str:
        return self.problem or (self._failure and f"etcd fails: {self._failure}")

    def is_ours(self, host: str) -> bool:
        """Or was, when etcd last answered."""
        return share_of(self._topology, host) in self._own

    def owns(self, host: str) -> bool:
        return time.monotonic() < self._sure_until and self.is_ours(host)

    def owner(self, host: str) -> str:
        """The other switch that has it; empty if none is known to."""
        owner = self._owners.get(share_of(self._topology, host), "")
        return "" if self.problem or owner == self._address else owner

    def publish_host(self, host: str, addresses: Iterable[str]) -> None:
        if (text := json.dumps(sorted(addresses))) != self._hosts.get(host):
            self._unsaved_hosts[host] = text

    async def change_orders(self, before: Orders, after: Orders) -> None:
        """Only what differs is written, so two switches' orders do not undo each other."""
        old, new = _as_keys(before), _as_keys(after)
        changes = {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}
        async with self._calling:
            await self._etcd.write(changes)
            await self._read()

    async def serve(self) -> None:
        try:
            while True:
                try:
                    async with self._calling:
                        await self._poll()
                    failure, wait_s = "", POLL_S
                except EtcdError as error:
                    failure = str(error)
                    wait_s = REFUSED_S if isinstance(error, AccessError) else POLL_S / 5
                if failure and not self._failure:
                    log.warning("etcd fails: %s", failure)
                elif self._failure and not failure:
                    log.info("etcd answers again")
                self._failure = failure
                if self.problem:
                    self.on_shares()
                await asyncio.sleep(wait_s)
        finally:
            self._sure_until = 0.0
            self._stop_watching()
            if self._lease:  # so that the others need not wait for its end
                with suppress(EtcdError):
                    await self._etcd.revoke_lease(self._lease)
            await self._etcd.close()

    async def _poll(self) -> None:
        start, etcd = time.monotonic(), self._etcd
        if not (self._lease and await etcd.renew_lease(self._lease)):
            self._sure_until, self._own, self._hosts_revision = 0.0, set(), 0
            self._stop_watching()
            self.on_shares()
            self._lease = await etcd.grant_lease(LEASE_S)
        live = await self._read()
        self._sure_until = start + LEASE_S
        members = {*self.others, self._address}
        entry = live.get(own_key := f"members/{self._address}")
        text = json.dumps(self.running)
        if not entry or (entry.value, entry.lease) != (text, self._lease):
            await etcd.write({f"live/{own_key}": text}, self._lease)
        held = {
            n for n in range(SHARES) if (e := live.get(f"shares/{n}")) and e.lease == self._lease
        }
        due = {n for n in range(SHARES) if _choose(n, members) == self._address}
        if given_up := held - due:
            self._take(held & due)
            await etcd.write({f"live/shares/{n}": None for n in given_up})
        if free := {f"live/shares/{n}": self._address for n in due - self._owners.keys()}:
            await etcd.write(free, self._lease, free)
            await self._read()
        await self._exchange_hosts()

    async def _read(self) -> dict[str, Entry]:
        live, _ = await self._etcd.read("live")
        self.epoch = max([self.epoch, *(entry.revision for entry in live.values())])
        members, shares = _under(live, "members"), _under(live, "shares")
        members.pop(self._address, None)
        self.others = sorted(members)
        self.running_elsewhere = {job for e in members.values() for job in json.loads(e.value)}
        self._owners = {int(n): entry.value for n, entry in shares.items()}
        self._take({int(n) for n, entry in shares.items() if entry.lease == self._lease})
        weights = {job: float(entry.value) for job, entry in _under(live, "weights").items()}
        if (orders := Orders(set(_under(live, "paused")), weights)) != self.orders:
            self.orders = orders
            self.on_orders(orders)
        return live

    def _take(self, shares: set[int]) -> None:
        if shares != self._own:
            log.info("this switch has %d of the cluster's %d shares", len(shares), SHARES)
            self._own = shares
            self.on_shares()

    async def _exchange_hosts(self) -> None:
        if batch := dict(list(self._unsaved_hosts.items())[: 2 * MAX_CHANGES]):
            changes = {f"hosts/{host}": text for host, text in batch.items()}
            await self._etcd.write(changes)
            self._unsaved_hosts = {
                h: t for h, t in self._unsaved_hosts.items() if batch.get(h) != t
            }
        if self._watch is None or self._watch.done():
            changed, self._hosts_revision = await self._etcd.read("hosts", self._hosts_revision)
            self._learn_hosts(changed)
            self._watch = asyncio.create_task(self._watch_hosts())

    async def _watch_hosts(self) -> None:
        async for changed in self._etcd.watch("hosts", self._hosts_revision):
            self._learn_hosts(changed)

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.cancel()
        self._watch = None

    def _learn_hosts(self, changed: Mapping[str, Entry]) -> None:
        self._hosts_revision = max([self._hosts_revision, *(e.revision for e in changed.values())])
        self._hosts |= {host: entry.value for host, entry in changed.items()}
        self.on_hosts({a: host for host, entry in changed.items() for a in json.loads(entry.value)})


def share_of(topology: Topology, host: str) -> int:
    return crc32(topology.top(host).encode()) % SHARES


def _choose(share: int, members: Collection[str]) -> str:
    return max(members, key=lambda member: sha256(f"{share} {member}".encode()).digest())


def _under(entries: Mapping[str, Entry], folder: str) -> dict[str, Entry]:
    start = folder + "/"
    return {key.removeprefix(start): e for key, e in entries.items() if key.startswith(start)}


def _as_keys(orders: Orders) -> dict[str, str]:
    weights = {f"live/weights/{job}": repr(weight) for job, weight in orders.weights.items()}
    return {f"live/paused/{job}": "" for job in orders.paused} | weights
