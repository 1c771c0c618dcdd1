"""A job's pace and findings over one run, summed up as they age, and the answers made of them."""

import uuid
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import mul
from typing import Any

from mlcc.model import JobName
from mlcc.rpc import switch_pb2

POINT_S, AGE_PER_POINT = 5.0, 8
"""A point covers this long, and may come to cover an eighth of its age. A day takes about 100."""
MAX_FINDINGS = 32
"""Of a run. Then the ended one that has cost least makes room."""

_Point = tuple[float, float, float, float]
"""Its end and its length, the period and the slowdown."""


class Run:
    def __init__(self, name: JobName) -> None:
        self.id = uuid.uuid4().hex
        self.pace = switch_pb2.Pace(name=name.label, user=name.user)
        self._at = self._saved_at = 0.0
        self._has_news = False

    def add(self, at: float, period_s: float, slowdown: float) -> None:
        """`at` is Unix time, which may be set back. A slowdown of 0 is one that is not known."""
        pace, seconds, self._at = self.pace, max(at - (self._at or at), 0.0), at
        if not pace.ends:
            self._saved_at = at
        point = max([at, *pace.ends[-1:]]), seconds, period_s, slowdown
        columns = _columns(pace)
        if pace.ends and pace.seconds[-1] < POINT_S and bool(pace.slowdowns[-1]) == bool(slowdown):
            point = _merge((pace.ends.pop(), *(own.pop() for own in columns[1:])), point)  # type: ignore[arg-type]
        for column, value in zip(columns, point, strict=True):
            column.append(value)

    def note(self, place: int | None, finding: switch_pb2.Finding) -> int:
        """Returns the finding's place, at which it is to be noted again when it changes."""
        findings = self.pace.findings
        self._has_news |= place is None or finding.HasField("until")
        if place is None:
            ended = [i for i, own in enumerate(findings) if own.HasField("until")]
            if len(findings) >= MAX_FINDINGS and ended:
                place = min(ended, key=lambda i: _lost_s(findings[i]))
            else:
                place, _ = len(findings), findings.add()
        findings[place].CopyFrom(finding)
        return place

    def end(self) -> None:
        self.pace.has_ended = self._has_news = True

    def is_due(self, age_s: float) -> bool:
        return self._has_news or abs(self._at - self._saved_at) >= age_s

    def copy(self) -> switch_pb2.Pace:
        (pace := switch_pb2.Pace()).CopyFrom(self.pace)
        return pace

    def take(self) -> switch_pb2.Pace:
        """As it is to be stored: ended, since the switch may stop before it is stored again."""
        self._has_news, self._saved_at, points = False, self._at, list[_Point]()
        for point in zip(*_columns(self.pace), strict=True):
            if points and points[-1][1] + point[1] < (self._at - point[0]) / AGE_PER_POINT:
                point = _merge(points.pop(), point)
            points.append(point)
        for column, values in zip(_columns(self.pace), zip(*points, strict=True), strict=True):
            column[:] = values
        pace = self.copy()
        pace.has_ended = True
        for finding in pace.findings:
            finding.until = finding.until or pace.ends[-1]
        return pace


def answer(
    runs: Iterable[switch_pb2.Pace], request: switch_pb2.WhyRequest
) -> list[switch_pb2.Pace]:
    """One for each job that has run since then, with its means over that time."""
    by_job: dict[tuple[int, str], list[switch_pb2.Pace]] = {}
    for run in sorted((r for r in runs if r.ends[-1] > request.since), key=lambda r: r.ends[-1]):
        by_job.setdefault((run.user, run.name), []).append(run)
    jobs = []
    for (user, name), own in by_job.items():
        job = switch_pb2.Pace(name=name, user=user, has_ended=own[-1].has_ended)
        ends, seconds, periods_s, slowdowns = series = [list[float]() for _ in range(4)]
        for run in own:
            first = bisect_right(run.ends, request.since)
            for whole, part in zip(series, _columns(run), strict=True):
                whole += part[first:]
            job.findings.extend(f for f in run.findings if not 0 < f.until < request.since)
        seconds[0] = min(seconds[0], ends[0] - request.since)
        job.period, job.slowdown = _mean(seconds, periods_s), _mean(seconds, slowdowns)
        job.findings.sort(key=lambda finding: finding.since)
        for column, values in zip(_columns(job), series, strict=True):
            column.extend(values if request.with_series else ())
        jobs.append(job)
    return jobs


def _columns(pace: switch_pb2.Pace) -> list[Any]:
    return [pace.ends, pace.seconds, pace.periods, pace.slowdowns]


def _merge(first: _Point, last: _Point) -> _Point:
    seconds = first[1], last[1]
    means = (_mean(seconds, (first[i], last[i])) or last[i] for i in (2, 3))
    return last[0], sum(seconds), next(means), next(means)


def _mean(seconds: Sequence[float], values: Sequence[float]) -> float:
    """Over the iterations, and not over the time. Values of 0 are left out."""
    speeds = [1 / value if value else 0.0 for value in values]
    done = sum(map(mul, seconds, speeds))
    return sum(map(mul, seconds, map(bool, values))) / done if done else 0.0


def _lost_s(finding: switch_pb2.Finding) -> float:
    return finding.cost * (finding.until - finding.since)
