"""When the switch does its slow work. All of it runs in slices, between agents' messages.

    news         a job has come, gone or changed: its group is reviewed at once
    look-aheads  of groups with a new plan
    the sweep    reviews every job in turn, for what only time tells

The last two rest for most of the time, and for longer when the switch is busy.
"""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from switch_emulator.scheduler import PLAN_EVERY_S
from switch_emulator.server.hosts import Hosts
from switch_emulator.server.supervisor import Supervisor

SLICE_S = 0.0005

NEWS_REST, LOOK_REST, SWEEP_REST = 0.25, 2.0, 4.0
"""After a slice, as a multiple of its length."""

BUSY, BUSY_REST = 0.5, 8
"""While messages take this share of a core, or news waits, the other rests are this much longer."""

RUSH_JOINS, RUSH_REST, RUSH_S = 50, 30, 10.0
"""While this many hosts join in a second, as after a restart, all rests are this long, since gRPC
admits one stream for each turn of the loop. For this long after, jobs wait for their other hosts: a
trial of a part of a job would be lost."""

AGAIN, SHORT_S, MAX_AGAIN_S = 5, 0.004, 5.0
"""A job's news waits this many times as long as its last review took, and more if that was not
short. So a wide job whose hosts arrive one by one is not reviewed for each."""

LOAD_S = 1.0

log = logging.getLogger(__name__)


class Rounds:
    def __init__(self, supervisor: Supervisor, hosts: Hosts, send: Callable[[], None]) -> None:
        """`send` passes on what has been planned."""
        self.load = 0.0
        """The share of a core that all but these rounds take."""
        self._supervisor, self._hosts, self._send = supervisor, hosts, send
        self._spent_s, self._is_rush = 0.0, False
        self._resting: dict[str, bool] = {}  # whether each has had news meanwhile
        self._has_plans = asyncio.Event()

    def tasks(self) -> list[Coroutine[Any, Any, None]]:
        return [self._follow_news(), self._look_ahead(), self._sweep(), self._follow_load()]

    async def _follow_news(self) -> None:
        supervisor, loop = self._supervisor, asyncio.get_running_loop()
        while True:
            await supervisor.has_news.wait()
            supervisor.has_news.clear()
            while supervisor.news:
                name, _ = supervisor.news.popitem(last=False)
                if name in self._resting:
                    self._resting[name] = True
                    continue
                self._resting[name] = False
                spent_s = await self._work(supervisor.review(name, set()), NEWS_REST)
                loop.call_later(
                    min(AGAIN * spent_s * max(1, spent_s / SHORT_S), MAX_AGAIN_S),
                    self._end_rest,
                    name,
                )
                self._has_plans.set()

    def _end_rest(self, name: str) -> None:
        if self._resting.pop(name):
            self._supervisor.add_news(name)

    async def _look_ahead(self) -> None:
        while True:
            await self._has_plans.wait()
            self._has_plans.clear()
            await self._work(self._supervisor.scheduler.look_ahead(), LOOK_REST)

    async def _sweep(self) -> None:
        def steps() -> Iterator[None]:
            reviewed: set[str] = set()
            for name in self._supervisor.names():
                if name not in reviewed:
                    yield from self._supervisor.review(name, reviewed)
                    self._has_plans.set()

        while True:
            due = time.monotonic() + max(PLAN_EVERY_S, self._supervisor.scheduler.calm_s / 2)
            await self._work(steps(), SWEEP_REST)
            await asyncio.sleep(max(0.0, due - time.monotonic()))

    async def _follow_load(self) -> None:
        before = time.monotonic(), time.thread_time() - self._spent_s
        while True:
            for _ in range(round(LOAD_S / PLAN_EVERY_S)):
                joins = self._hosts.joins
                await asyncio.sleep(PLAN_EVERY_S)
                self._is_rush = self._hosts.joins - joins > RUSH_JOINS * PLAN_EVERY_S
                if self._is_rush:
                    self._supervisor.rush_until = time.monotonic() + RUSH_S
                await self._work(self._supervisor.follow_links(), NEWS_REST)
                # Objects that replace others start no collection, and would pile up for a long one.
                gc.collect(1)
            after = time.monotonic(), time.thread_time() - self._spent_s
            self.load, before = max(0.0, (after[1] - before[1]) / (after[0] - before[0])), after
            self._supervisor.follow_load(self.load)

    async def _work(self, steps: Iterator[None], rest: float) -> float:
        """Returns the time that it took of the CPU."""
        total_s, is_done = 0.0, False
        while not is_done:
            start, end, is_done = time.thread_time(), time.monotonic() + SLICE_S, True
            try:
                for _ in steps:
                    if time.monotonic() > end:
                        is_done = False
                        break
            except Exception:
                self._supervisor.errors += 1
                if self._supervisor.errors.bit_count() == 1:  # 1, 2, 4, 8 and so on
                    log.exception("a round of planning failed; the last plans hold")
            self._send()
            spent_s = time.thread_time() - start
            total_s, self._spent_s = total_s + spent_s, self._spent_s + spent_s
            is_slowed = rest > NEWS_REST and (self.load > BUSY or bool(self._supervisor.news))
            wait_s = spent_s * (RUSH_REST if self._is_rush else rest * BUSY_REST**is_slowed)
            await asyncio.sleep(min(wait_s, PLAN_EVERY_S) if wait_s > SLICE_S else 0)
        return total_s
