"""Answers where to put a new job, from the running jobs' forecasts."""

from collections.abc import Callable, Iterable

from mlcc.model import MAX_NAME_LENGTH, Topology
from switch_emulator.placement.advice import Advice, Traffic, advise
from switch_emulator.scheduler import Forecast

REMEMBERED = 1000
"""Ended jobs that a new one can be said to be like."""


class Adviser:
    def __init__(self, topology: Topology, forecasts: Callable[[], list[Forecast | None]]) -> None:
        """Questions, and so calls of `forecasts`, may come from any thread."""
        self._topology, self._forecasts = topology, forecasts
        self._ended: dict[str, Traffic] = {}

    def remember(self, ended: Forecast) -> None:
        self._ended.pop(ended.name.label, None)
        self._ended[ended.name.label] = Traffic.of(ended)
        if len(self._ended) > REMEMBERED:
            del self._ended[next(iter(self._ended))]

    def place(self, count: int, free: Iterable[str], like: str) -> Advice:
        """A ValueError says what is wrong with the question."""
        if (traffic := self.traffic(like) if like else Traffic()) is None:
            raise ValueError(
                f"no job {like[:MAX_NAME_LENGTH]!r} has shown a period; see mlcc status"
            )
        running = list(filter(None, self._forecasts()))
        return advise(self._topology, running, list(dict.fromkeys(free)), count, traffic)

    def traffic(self, label: str) -> Traffic | None:
        for job in filter(None, self._forecasts()):
            if job.name.label == label:
                return Traffic.of(job)
        return self._ended.get(label)
