"""What the switch has yet to hear of transfers and jobs, and whether any of it is an event."""

import math

from mlcc.model import MAX_SPANS, Phases
from mlcc.rpc import phases_to_wire, switch_pb2

JobKey = tuple[int, str]
"""A user and a name."""

CHANGE = 0.15
"""A volume or a silence that has moved by less would not change the job's plan."""

AWAKE_PERIODS, AWAKE_S = 2, 0.75
"""The switch takes a job for stopped after a silence of this many periods, and this long too."""

PROGRESS_S = 0.2
"""Between a granted transfer's start and its stop, an agent that holds back speaks this often."""

HELD_SPANS = 8
"""Of each kind, in a report to a switch that has set a report interval."""


class Outbox:
    """A demand that has not left yet gives way to the next, and a report is joined to it."""

    def __init__(self) -> None:
        self.holds_back = False
        """All but events wait for the report interval."""
        self._emptied_at = 0.0
        self._demands: dict[int, tuple[switch_pb2.Demand, float]] = {}  # the latest, and when
        self._reports: dict[JobKey, tuple[switch_pb2.JobReport, Phases | None]] = {}
        self._tallies: dict[JobKey, switch_pb2.Tally] = {}
        self._pending_tallies: set[JobKey] = set()
        self._pending_demands: set[int] = set()
        self._pending_reports: set[JobKey] = set()
        self._have_sent: set[int] = set()  # transfers that were active since the last message
        self._known_demands: dict[int, switch_pb2.Demand] = {}  # to the switch
        self._known_phases: dict[JobKey, Phases | None] = {}

    def has_job(self, key: JobKey) -> bool:
        demands = self._demands.values()
        return key in self._reports or any((d.user, d.job) == key for d, _ in demands)

    def add_demand(self, now: float, demand: switch_pb2.Demand) -> bool:
        """Here and below, it returns whether the switch should hear at once."""
        _, before = self._demands.get(demand.id, (None, now))
        self._demands[demand.id] = demand, now
        self._pending_demands.add(demand.id)
        if self.holds_back and demand.summary and demand.active:
            self._have_sent.add(demand.id)
        known = self._known_demands.get(demand.id)
        if self.holds_back and known and not (known.summary or demand.summary):
            is_progress = known.active and demand.active and known.volume == demand.volume
            return not is_progress or now - self._emptied_at >= PROGRESS_S
        return not (
            self.holds_back
            and known
            and known.summary
            and demand.summary
            and known.is_endless == demand.is_endless
            and math.isclose(known.volume, demand.volume, rel_tol=2 * CHANGE)
            and now - before < AWAKE_PERIODS * demand.period + AWAKE_S
        )

    def add_report(self, report: switch_pb2.JobReport, phases: Phases | None) -> bool:
        key = report.user, report.job
        before, _ = self._reports.get(key, (None, None))
        unsent = before if key in self._pending_reports else None
        _join(
            report, unsent or switch_pb2.JobReport(), HELD_SPANS if self.holds_back else MAX_SPANS
        )
        self._reports[key] = report, phases
        self._pending_reports.add(key)
        return not (
            self.holds_back
            and before
            and bool(before.period) == bool(report.period)
            and _are_alike(self._known_phases.get(key), phases)
        )

    def add_tally(self, tally: switch_pb2.Tally) -> bool:
        before = self._tallies.get(key := (tally.user, tally.job), tally)
        self._tallies[key] = tally
        self._pending_tallies.add(key)
        return before.HasField("stall") != tally.HasField("stall")

    def close_transfer(self, number: int) -> bool:
        self._demands.pop(number, None)
        self._have_sent.discard(number)
        is_known = number in self._known_demands
        (self._pending_demands.add if is_known else self._pending_demands.discard)(number)
        return is_known

    def close_job(self, key: JobKey) -> None:
        self._pending_reports.discard(key)
        self._reports.pop(key, None)
        self._tallies.pop(key, None)
        self._known_phases.pop(key, None)

    def restart(self) -> None:
        """For a new stream, whose switch knows nothing."""
        self.holds_back = False
        self._pending_demands, self._pending_reports = set(self._demands), set(self._reports)
        self._pending_tallies = set(self._tallies)
        self._known_demands.clear()
        self._known_phases.clear()

    def empty_into(self, message: switch_pb2.AgentMessage) -> None:
        self._emptied_at = message.clock
        numbers, self._pending_demands = sorted(self._pending_demands), set()
        for number in numbers:
            if number not in self._demands:
                message.closed.append(number)
                del self._known_demands[number]
                continue
            demand = self._known_demands[number] = self._demands[number][0]
            message.demands.append(demand)
            if number in self._have_sent and demand.summary and not demand.active:
                message.demands[-1].active = True  # or the job would seem to have stopped
                self._pending_demands.add(number)
        for key in sorted(self._pending_reports):
            report, phases = self._reports[key]
            message.jobs.append(report)
            known = self._known_phases.get(key)
            if not (known and phases and known.resembles(phases)):
                message.jobs[-1].phases.CopyFrom(phases_to_wire(phases))
                self._known_phases[key] = phases
        message.tallies.extend(self._tallies[k] for k in self._pending_tallies & {*self._tallies})
        self._pending_tallies.clear()
        self._pending_reports.clear()
        self._have_sent.clear()


def _are_alike(a: Phases | None, b: Phases | None) -> bool:
    if not (a and b):
        return a is b
    return math.isclose(a.volume, b.volume, rel_tol=CHANGE) and math.isclose(
        sum(a.silences_s), sum(b.silences_s), rel_tol=CHANGE
    )


def _join(report: switch_pb2.JobReport, unsent: switch_pb2.JobReport, most: int) -> None:
    """Bursts that are left out get a span of no bytes. Otherwise the switch would take their time
    on the link for other jobs' slowness."""
    bursts, samples = [*unsent.bursts, *report.bursts], [*unsent.samples, *report.samples]
    if len(bursts) > most:
        start, kept = bursts[0].start, bursts[1 - most :]
        bursts = [switch_pb2.Span(start=start, seconds=kept[0].start - start), *kept]
    spans = switch_pb2.JobReport(bursts=bursts, samples=samples[-most:])
    del report.bursts[:], report.samples[:]
    report.MergeFrom(spans)
