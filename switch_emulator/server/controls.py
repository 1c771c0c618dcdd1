"""The operator's orders, pauses and weights, in the form in which they are stored."""

import asyncio
import copy
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from mlcc.model import MAX_NAME_LENGTH, JobName, parse_weight, suggest
from mlcc.rpc import switch_pb2
from switch_emulator.cluster import Cluster
from switch_emulator.etcd import EtcdError, Member
from switch_emulator.history import Orders, Store

EXPIRY_S = 600.0
"""An order for one job is dropped once the job has been gone for this long, which outlasts a
restart from a checkpoint."""

SUGGESTED = 20
"""At most this many jobs are listed in answer to a wrong name."""

_Request = switch_pb2.ControlRequest

log = logging.getLogger(__name__)


class Controls:
    def __init__(
        self, cluster: Cluster, store: Store, member: Member | None, flush: Callable[[], None]
    ) -> None:
        """With a `member`, orders are kept in etcd, and any in the store move there."""
        self._cluster, self._store, self._member, self._flush = cluster, store, member, flush
        self._seen_at: dict[str, float] = {}
        self._changing = asyncio.Lock()
        self._orders = self._stored = store.read_orders()
        self._obey(self._stored)
        if member:
            member.on_orders = self._obey
        if paused := self._stored.paused:
            log.warning("still paused: %r; see mlcc resume", sorted(n or "all" for n in paused))

    async def carry_out(self, request: _Request, who: str) -> switch_pb2.ControlReply:
        """A ValueError says what is wrong with the request."""
        async with self._changing:
            done = self._apply(request, orders := copy.deepcopy(self._orders))
            await self._change(orders)
        log.info("the operator at %s %s", who, done)
        return switch_pb2.ControlReply(done=done, warning=self._store.problem)

    async def keep_tidy(self) -> None:
        while self._member and self._stored != Orders():
            with suppress(EtcdError):
                await self._member.change_orders(Orders(), self._stored)
                self._stored = Orders()
                await asyncio.to_thread(self._store.save, orders=self._stored)
            await asyncio.sleep(1)
        while True:
            async with self._changing:
                with suppress(EtcdError):
                    await self._expire(time.monotonic())
            await asyncio.sleep(EXPIRY_S / 60)

    async def _expire(self, now: float) -> None:
        orders = self._orders
        jobs = (orders.paused - {""}) | orders.weights.keys()
        running = {key for key in jobs if self._cluster.scheduler.parts(JobName.parse(key))}
        if self._member:
            self._member.running = sorted(running)
            running |= jobs if self._member.problem else self._member.running_elsewhere
        self._seen_at = {
            key: now if key in running else self._seen_at.get(key, now) for key in jobs
        }
        if gone := {key for key, at in self._seen_at.items() if now - at > EXPIRY_S}:
            weights = {key: weight for key, weight in orders.weights.items() if key not in gone}
            await self._change(Orders(orders.paused - gone, weights))
            names = sorted(JobName.parse(key).label for key in gone)
            log.info("dropped the orders for %r, which have been gone for %g s", names, EXPIRY_S)

    async def _change(self, orders: Orders) -> None:
        if self._member:
            await self._member.change_orders(self._orders, orders)
        else:
            self._obey(orders)
            await asyncio.to_thread(self._store.save, orders=orders)

    def _obey(self, orders: Orders) -> None:
        self._orders, paused = orders, set(map(JobName.parse, orders.paused - {""}))
        weights = {JobName.parse(key): weight for key, weight in orders.weights.items()}
        self._cluster.obey(time.monotonic(), "" in orders.paused, paused, weights)
        self._flush()

    def _apply(self, request: _Request, orders: Orders) -> str:
        """Returns what it has done."""
        key = self._find(request) if request.job or request.action == _Request.WEIGHT else ""
        what = f"job {request.job!r}" if key else "all jobs"
        if request.action == _Request.PAUSE:
            orders.paused.add(key)
            done = f"paused {what}"
        elif request.action == _Request.RESUME:
            if key and "" in orders.paused:
                raise ValueError("all jobs are paused; run mlcc resume without a job")
            orders.paused -= {key} if key else set(orders.paused)
            done = f"resumed {what}"
        elif request.action == _Request.WEIGHT:
            orders.weights[key] = parse_weight(request.weight)
            done = f"gave {what} the weight {request.weight:g}"
        else:
            raise ValueError("this switch does not know that action; upgrade it")
        return done

    def _find(self, request: _Request) -> str:
        jobs = {job.owner or job.name for job in self._cluster.scheduler.jobs.values()}
        jobs.update(map(JobName.parse, self._orders.paused - {""}))
        users = sorted(job.user for job in jobs if job.label == request.job)
        if request.HasField("user"):
            users = [user for user in users if user == request.user]
        if len(users) > 1:
            listed = ", ".join(map(str, users))
            raise ValueError(f"users {listed} each have a job {request.job!r}; choose with --user")
        if not users:
            wrong, names = request.job[:MAX_NAME_LENGTH], sorted({job.label for job in jobs})
            fix = suggest(wrong, names) if 0 < len(names) <= SUGGESTED else "see mlcc status"
            whose = f" of user {request.user}" if request.HasField("user") else ""
            raise ValueError(f"no job {wrong!r}{whose} is running; {fix}")
        return str(JobName(users[0], request.job))
