"""Turns the trials' records into the history's entries, and answers for what has been saved."""

import asyncio
import time
import uuid
from typing import Any
from weakref import WeakKeyDictionary

from mlcc.rpc import switch_pb2
from switch_emulator.checks import Record
from switch_emulator.history import Entry, Store, summarise

SAVE_S = 5.0
"""A crash loses at most this much of the history."""

FORECAST_ERROR = 0.1
"""Of the jobs' time. Forecasts are about this close to measured savings."""


class Accounts:
    def __init__(self, store: Store, unsaved: set[Record]) -> None:
        """It empties `unsaved`, to which records are added as they grow."""
        self._store, self._unsaved = store, unsaved
        self._ids: WeakKeyDictionary[Record, str] = WeakKeyDictionary()

    async def keep_saving(self) -> None:
        try:
            while True:
                await asyncio.sleep(SAVE_S)
                entries, growing = self._take_entries(), set(self._ids.values())
                await asyncio.to_thread(self._store.save, entries)
                if entries:
                    await asyncio.to_thread(self._store.make_room, growing)
        finally:
            self._store.save(self._take_entries())

    async def savings(self, since: float, prediction: dict[str, Any] | None) -> switch_pb2.Savings:
        """With the simulator's `prediction`, what its jobs would have saved."""

        def read(latest: list[Entry]) -> switch_pb2.Savings:
            self._store.save(latest)
            entries, warnings = self._store.entries(since)
            savings = summarise(_forecast(entries, prediction) if prediction else entries, since)
            savings.simulated = prediction is not None
            savings.warnings.extend(warnings)
            return savings

        return await asyncio.to_thread(read, self._take_entries())

    def _take_entries(self) -> list[Entry]:
        offset_s = time.time() - time.monotonic()
        entries = []
        while self._unsaved:
            record = self._unsaved.pop()
            entry = Entry(
                self._ids.setdefault(record, uuid.uuid4().hex),
                record.job.user,
                record.job.label,
                gpus=sum(count or 1 for count in record.gpus),
                gpus_assumed=not all(record.gpus),
                start=record.started_at + offset_s,
                end=record.ended_at + offset_s,
                used_s=record.seconds,
                unmeasured_s=record.tried_s,
            )
            if gain := record.gain:
                saved_s, margin_s = (record.steered_s * share for share in gain)
                entry = entry._replace(
                    saved_s=saved_s, margin_s=margin_s, measured_s=record.steered_s, unmeasured_s=0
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
