"""When the switch does its slow work. All of it runs in slices, between agents' messages.

    events       a job has come, gone or changed: its group is reviewed at once
    look-aheads  of groups with a new plan
    the sweep    reviews every job in turn, for what only time tells
    examinations of every job in turn, for its slowdown and the causes

All but the first rest for most of the time, and for longer when the switch is busy.
"""

import asyncio
import gc
import logging
import time
from collections.abc import Coroutine
from typing import Any

from mlcc.model import JobName
from switch_emulator.cluster import Cluster
from switch_emulator.decisions import Steps, follow_links, review, sweep
from switch_emulator.scheduler import PLAN_EVERY_S
from switch_emulator.server.examiner import Examiner
from switch_emulator.server.streams import Streams
from switch_emulator.server.topology_file import TopologyFile

SLICE_S = 0.0005

EVENT_REST, LOOK_REST, SWEEP_REST = 0.25, 2.0, 4.0
"""After a slice, as a multiple of its length."""

BUSY, BUSY_REST = 0.5, 8
"""While messages take this share of a core, or events wait, other rests are this much longer."""

STORM_JOINS, STORM_REST, STORM_S = 50, 30, 10.0
"""While this many hosts join in a second, as after a restart, all rests are this long, since gRPC
admits one stream for each turn of the loop. For this long after, jobs wait for their other hosts: a
trial of a part of a job would be lost."""

AGAIN, SHORT_S, MAX_AGAIN_S = 5, 0.004, 5.0
"""A job's next event waits this many times as long as its last review took, and more if that was
not short. So a wide job whose hosts arrive one by one is not reviewed for each."""

LOAD_S = EXAMINE_S = 1.0

log = logging.getLogger(__name__)


class Rounds:
    def __init__(
        self, cluster: Cluster, streams: Streams, file: TopologyFile, examiner: Examiner
    ) -> None:
        self.load = 0.0
        """The share of a core that all but these rounds take."""
        self._cluster, self._streams, self._file = cluster, streams, file
        self._examiner = examiner
        self._spent_s, self._is_storm = 0.0, False
        self._resting: dict[JobName, bool] = {}  # whether each has had an event meanwhile
        self._has_events, self._has_plans = asyncio.Event(), asyncio.Event()
        streams.on_event = self._has_events.set

    def tasks(self) -> list[Coroutine[Any, Any, None]]:
        return [
            self._follow_events(),
            self._look_ahead(),
            self._sweep(),
            self._examine(),
            self._follow_load(),
        ]

    async def _follow_events(self) -> None:
        cluster, loop = self._cluster, asyncio.get_running_loop()
        while True:
            await self._has_events.wait()
            self._has_events.clear()
            while cluster.events:
                name, _ = cluster.events.popitem(last=False)
                self._resting[name] = name in self._resting
                if not self._resting[name]:
                    spent_s = await self._work(review(cluster, name, set()), EVENT_REST)
                    rest_s = min(AGAIN * spent_s * max(1, spent_s / SHORT_S), MAX_AGAIN_S)
                    loop.call_later(rest_s, self._end_rest, name)

    def _end_rest(self, name: JobName) -> None:
        if self._resting.pop(name):
            self._cluster.note_event(name)
            self._has_events.set()

    async def _look_ahead(self) -> None:
        def steps() -> Steps:
            yield from self._cluster.scheduler.look_ahead()

        while True:
            await self._has_plans.wait()
            self._has_plans.clear()
            await self._work(steps(), LOOK_REST)

    async def _sweep(self) -> None:
        while True:
            due = time.monotonic() + max(PLAN_EVERY_S, self._cluster.scheduler.interval_s / 2)
            await self._work(sweep(self._cluster), SWEEP_REST)
            await asyncio.sleep(max(0.0, due - time.monotonic()))

    async def _examine(self) -> None:
        while True:
            await asyncio.sleep(max(EXAMINE_S, self._cluster.scheduler.interval_s))
            await self._examiner.ask_others()
            await self._work(self._examiner.examine(), SWEEP_REST)

    def _follow_links(self) -> Steps:
        if self._file.reread():
            self._cluster.links.set_topology(self._file.topology)
            self._cluster.hosts.follow_topology()
        now = yield
        follow_links(self._cluster, now, self._streams.intervals.longest_s(now))

    async def _follow_load(self) -> None:
        before, hosts = (time.monotonic(), time.thread_time() - self._spent_s), self._cluster.hosts
        while True:
            for _ in range(round(LOAD_S / PLAN_EVERY_S)):
                joins = hosts.joins
                await asyncio.sleep(PLAN_EVERY_S)
                self._is_storm = hosts.joins - joins > STORM_JOINS * PLAN_EVERY_S
                if self._is_storm:
                    self._cluster.storm_until = time.monotonic() + STORM_S
                await self._work(self._follow_links(), EVENT_REST)
                # Objects that replace others start no collection, and would pile up for a long one.
                gc.collect(1)
            after = time.monotonic(), time.thread_time() - self._spent_s
            self.load, before = max(0.0, (after[1] - before[1]) / (after[0] - before[0])), after

    async def _work(self, steps: Steps, rest: float) -> float:
        """Returns the time that it took of the CPU."""
        cluster, total_s, is_started, is_done = self._cluster, 0.0, False, False
        while not is_done:
            start, end = time.thread_time(), (now := time.monotonic()) + SLICE_S
            try:
                while now <= end:
                    steps.send(now) if is_started else next(steps)
                    now, is_started = time.monotonic(), True
            except StopIteration:
                is_done = True
            except Exception:
                cluster.errors, is_done = cluster.errors + 1, True
                if cluster.errors.bit_count() == 1:  # 1, 2, 4, 8 and so on
                    log.exception("a round of planning failed; the last plans hold")
            self._streams.flush()
            if cluster.scheduler.has_look_aheads:
                self._has_plans.set()
            spent_s = time.thread_time() - start
            total_s, self._spent_s = total_s + spent_s, self._spent_s + spent_s
            is_slowed = rest > EVENT_REST and (self.load > BUSY or bool(cluster.events))
            wait_s = spent_s * (STORM_REST if self._is_storm else rest * BUSY_REST**is_slowed)
            await asyncio.sleep(min(wait_s, PLAN_EVERY_S) if wait_s > SLICE_S else 0)
        return total_s
