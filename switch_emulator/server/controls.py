"""The operator's orders: pauses and weights."""

import asyncio
import copy
import logging
import time

from mlcc.model import MAX_NAME_LENGTH, parse_weight, suggest
from mlcc.rpc import switch_pb2
from switch_emulator.history import Store
from switch_emulator.server.messages import split_job
from switch_emulator.server.supervisor import Supervisor

EXPIRY_S = 600.0
"""An order for one job is dropped once the job has been gone for this long, which outlasts a
restart from a checkpoint."""

SUGGESTED = 20
"""At most this many jobs are listed in answer to a wrong name."""

_Request = switch_pb2.ControlRequest

log = logging.getLogger(__name__)


class Controls:
    def __init__(self, supervisor: Supervisor, store: Store) -> None:
        self._supervisor, self._store = supervisor, store
        self._orders = supervisor.orders = store.read_orders()
        self._seen_at: dict[str, float] = {}
        self._saving = asyncio.Lock()
        supervisor.obey(time.monotonic(), "")
        if self._orders.paused:
            log.warning(
                "still paused: %r; see mlcc resume", sorted(n or "all" for n in self._orders.paused)
            )

    async def carry_out(self, request: _Request, who: str) -> switch_pb2.ControlReply:
        """A ValueError says what is wrong with the request."""
        orders = self._orders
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
        self._supervisor.obey(time.monotonic(), key)
        log.info("the operator at %s %s", who, done)
        await self._save()
        return switch_pb2.ControlReply(done=done, warning=self._store.problem)

    async def keep_tidy(self) -> None:
        while True:
            now, orders = time.monotonic(), self._orders
            self._seen_at = {
                key: now if self._supervisor.scheduler.parts(key) else self._seen_at.get(key, now)
                for key in (orders.paused - {""}) | orders.weights.keys()
            }
            if gone := [key for key, at in self._seen_at.items() if now - at > EXPIRY_S]:
                for key in gone:
                    orders.paused.discard(key)
                    orders.weights.pop(key, None)
                await self._save()
            await asyncio.sleep(EXPIRY_S / 60)

    async def _save(self) -> None:
        async with self._saving:
            await asyncio.to_thread(self._store.save, orders=copy.deepcopy(self._orders))

    def _find(self, request: _Request) -> str:
        running = {job.owner or job.name for job in self._supervisor.scheduler.jobs.values()}
        jobs = {key: split_job(key) for key in running | (self._orders.paused - {""})}
        users = sorted(user for user, name in jobs.values() if name == request.job)
        if request.HasField("user"):
            users = [user for user in users if user == request.user]
        if len(users) > 1:
            listed = ", ".join(map(str, users))
            raise ValueError(f"users {listed} each have a job {request.job!r}; choose with --user")
        if not users:
            wrong, names = request.job[:MAX_NAME_LENGTH], sorted({n for _, n in jobs.values()})
            fix = suggest(wrong, names) if 0 < len(names) <= SUGGESTED else "see mlcc status"
            whose = f" of user {request.user}" if request.HasField("user") else ""
            raise ValueError(f"no job {wrong!r}{whose} is running; {fix}")
        return f"{users[0]}/{request.job}"
