"""Answers where to put a new job, from the running jobs' forecasts."""

from mlcc.model import MAX_NAME_LENGTH, Topology
from mlcc.rpc import switch_pb2
from switch_emulator.placement import Traffic, advise
from switch_emulator.scheduler import Forecast
from switch_emulator.server.messages import split_job

REMEMBERED = 1000
"""Ended jobs that a new one can be said to be like."""


class Adviser:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._running: dict[str, Forecast] = {}
        self._ended: dict[str, Traffic] = {}

    def update(self, key: str, job: Forecast | None) -> None:
        if job:
            self._running[key] = job
        elif ended := self._running.pop(key, None):
            self._ended.pop(name := split_job(key)[1], None)
            self._ended[name] = Traffic.of(ended)
            if len(self._ended) > REMEMBERED:
                del self._ended[next(iter(self._ended))]

    def place(self, request: switch_pb2.PlaceRequest) -> switch_pb2.Placement:
        """A ValueError says what is wrong with the request."""
        like = self._traffic(request.like) if request.like else Traffic()
        free, running = list(dict.fromkeys(request.free)), list(self._running.values())
        hosts, slowdown = advise(self._topology, running, free, request.count, like)
        return switch_pb2.Placement(hosts=hosts, slowdown=slowdown)

    def knows(self, name: str) -> bool:
        return name in self._ended or any(split_job(key)[1] == name for key in list(self._running))

    def _traffic(self, name: str) -> Traffic:
        for key, job in list(self._running.items()):
            if split_job(key)[1] == name:
                return Traffic.of(job)
        if name not in self._ended:
            raise ValueError(
                f"no job {name[:MAX_NAME_LENGTH]!r} has shown a period; see mlcc status"
            )
        return self._ended[name]
