"""Gives a run its plain name while no other job of its user has that name.

An agent calls a torchrun job `4242@tcp://h1:29500`, since it cannot know whether a run on other
hosts has the same id. The switch knows. The first such run is `4242` here, and one that starts
beside it keeps the whole name for as long as it runs.
"""

from collections.abc import Callable, Container, Sequence
from typing import Protocol

from mlcc.model import STORE_MARK, JobName, without_store


class _Named(Protocol):
    user: int
    job: str


class RunNames:
    def __init__(self, running: Callable[[], Container[JobName]]) -> None:
        """`running` gives the jobs that have transfers."""
        self._running = running
        self._shown: dict[JobName, str] = {}
        self._holders: dict[JobName, str] = {}

    def shorten(self, entries: Sequence[_Named]) -> None:
        """Renames the demands, reports or requests of one message, in place."""
        runs = [entry for entry in entries if STORE_MARK in entry.job]
        if new := sorted({JobName(run.user, run.job) for run in runs} - self._shown.keys()):
            self._admit(new, {JobName(run.user, run.job) for run in runs})
        for run in runs:
            run.job = self._shown[JobName(run.user, run.job)]

    def at_agents(self, name: JobName) -> list[str]:
        """The names that agents may have for a job. One with no store may have joined a run."""
        return [name.label, self._holders[name]] if name in self._holders else [name.label]

    def _admit(self, new: list[JobName], speaking: set[JobName]) -> None:
        running = self._running()
        self._shown = {
            run: shown
            for run, shown in self._shown.items()
            if run in speaking or JobName(run.user, shown) in running
        }
        self._holders = {
            JobName(run.user, shown): run.label
            for run, shown in self._shown.items()
            if shown != run.label
        }
        for run in new:
            plain = JobName(run.user, without_store(run.label))
            is_free = plain not in self._holders and plain not in running
            self._shown[run] = (plain if is_free else run).label
            if is_free:
                self._holders[plain] = run.label
