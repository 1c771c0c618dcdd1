"""Turns the trials' stints into the history's entries, and answers for what has been saved."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from mlcc.rpc import switch_pb2
from switch_emulator.checks import Stint
from switch_emulator.history import Entry, Store, summarise
from switch_emulator.server.messages import split_job

SAVE_S = 5.0
"""A crash loses at most this much of the history."""

FORECAST_ERROR = 0.1
"""Of the jobs' time. Forecasts are about this close to measured savings: see docs/benchmarks.md."""


class Accounts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids: WeakKeyDictionary[Stint, str] = WeakKeyDictionary()
        self._changed: dict[Stint, tuple[Sequence[int], float]] = {}

    def note(self, stint: Stint, gpus: Sequence[int]) -> None:
        """The stint has grown. `gpus` has those of each host, with 0 for one that does not say."""
        self._changed[stint] = gpus, time.monotonic()

    async def keep_saving(self) -> None:
        try:
            while True:
                await asyncio.sleep(SAVE_S)
                await asyncio.to_thread(self._store.save, self._take_entries())
        finally:
            self._store.save(self._take_entries())

    async def savings(self, since: float, prediction: dict[str, Any] | None) -> switch_pb2.Savings:
        """With the simulator's `prediction`, what its jobs would have saved."""

        def read(latest: list[Entry]) -> switch_pb2.Savings:
            self._store.save(latest)
            entries = self._store.entries(since)
            savings = summarise(_forecast(entries, prediction) if prediction else entries, since)
            savings.simulated = prediction is not None
            return savings

        return await asyncio.to_thread(read, self._take_entries())

    def _take_entries(self) -> list[Entry]:
        changed, self._changed = self._changed, {}
        offset_s = time.time() - time.monotonic()
        entries = []
        for stint, (gpus, at) in changed.items():
            entry = Entry(
                self._ids.setdefault(stint, uuid.uuid4().hex),
                *split_job(stint.job),
                gpus=sum(count or 1 for count in gpus),
                gpus_assumed=not all(gpus),
                start=stint.started_at + offset_s,
                end=at + offset_s,
                used_s=stint.seconds,
                unmeasured_s=stint.tried_s,
            )
            if gain := stint.gain:
                saved_s, margin_s = (stint.steered_s * share for share in gain)
                entry = entry._replace(
                    saved_s=saved_s, margin_s=margin_s, measured_s=stint.steered_s, unmeasured_s=0
                )
            entries.append(entry)
        return entries


def _forecast(entries: list[Entry], prediction: dict[str, Any]) -> list[Entry]:
    """For the jobs that run now. The time of a job that shows no period yet is not judged."""
    shares = {(job["user"], job["name"]): job["saving"] for job in prediction["jobs"]}
    forecast = []
    for entry in entries:
        if (key := (entry.user, entry.name)) in shares:
            saved_s, margin_s = entry.used_s * shares[key], entry.used_s * FORECAST_ERROR
            entry = entry._replace(used_s=entry.used_s - saved_s, measured_s=entry.used_s)
            forecast.append(entry._replace(saved_s=saved_s, margin_s=margin_s, unmeasured_s=0))
        elif key in prediction["running"]:
            unjudged_s = 0 if prediction["running"][key] else entry.used_s
            forecast.append(Entry(*entry[:8], unmeasured_s=unjudged_s))
    return forecast
