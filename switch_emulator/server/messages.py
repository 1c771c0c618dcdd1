"""Reads and checks what agents send. A ValueError names the field that is wrong.

The limits are far above what real clusters bring. docs/operations.md lists them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from mlcc.model import (
    EVERYONE,
    MAX_BURSTS,
    MAX_NAME_LENGTH,
    MAX_SPANS,
    MAX_WEIGHT,
    MIN_WEIGHT,
    Carrier,
    Demand,
    JobName,
    JobReport,
    Phases,
    Progress,
    Span,
    Transfer,
)
from mlcc.rpc import (
    MAX_ANNOUNCEMENTS,
    MAX_GPUS,
    MAX_RATE,
    MAX_TRANSFERS,
    MAX_UNSTEERED,
    phases_from_wire,
    switch_pb2,
)
from switch_emulator.cluster import Hello, Nic, Sender
from switch_emulator.decisions import Measures

MAX_MESSAGE_SIZE = 8 << 20
MAX_ADDRESSES = 4096
MAX_NICS = 64
MAX_CLOCK_S = 1e10
MAX_REASON_LENGTH = 1024
MAX_SOCKETS = 1 << 20
MAX_BYTES = 2.0**60
MIN_SILENCE_S, MAX_PERIOD_S = 1e-6, 1e9

MAX_JOBS = 256
"""Of one host, with their phases."""

MESSAGES_PER_S = 2000
DEMANDS_PER_MESSAGE = 50
"""Towards that rate, this many demands count as one more message."""


@dataclass
class Allowance:
    """A token bucket that holds one second's worth."""

    _tokens: float = MESSAGES_PER_S
    _at: float = 0.0

    def spend(self, now: float, message: switch_pb2.AgentMessage) -> bool:
        self._tokens = min(MESSAGES_PER_S, self._tokens + (now - self._at) * MESSAGES_PER_S)
        self._tokens -= 1 + (len(message.demands) + len(message.closed)) / DEMANDS_PER_MESSAGE
        figures = sum(len(j.phases.sizes) + len(j.bursts) + len(j.samples) for j in message.jobs)
        entries = len(message.jobs) + len(message.survey.senders) + len(message.hello.addresses)
        entries += len(message.announcements) + len(message.tallies)
        figures += sum(len(tally.totals.flows) for tally in message.tallies)
        self._tokens -= (entries + figures / 10) / DEMANDS_PER_MESSAGE
        self._at = now
        return self._tokens >= 0


def read_hello(hello: switch_pb2.Hello) -> Hello:
    _check("the length of hello.host", len(hello.host), 1, MAX_NAME_LENGTH)
    if EVERYONE in (hello.host, *hello.addresses):
        raise ValueError(f"{EVERYONE!r} is no host's name or address")
    _check("hello.relay_port", hello.relay_port, 0, 65535)
    _check("the number of hello.addresses", len(hello.addresses), 0, MAX_ADDRESSES)
    for address in hello.addresses:
        _check("the length of an address", len(address), 1, MAX_NAME_LENGTH)
    _check("the number of hello.nics", len(hello.nics), 0, MAX_NICS)
    _check(
        "the number of NICs' addresses", sum(len(n.addresses) for n in hello.nics), 0, MAX_ADDRESSES
    )
    for nic in hello.nics:
        _check("the length of a NIC's name", len(nic.name), 1, MAX_NAME_LENGTH)
        _check("a NIC's rate", nic.rate or 1, 1, MAX_RATE)
        _check("a NIC's share", nic.share, 1e-6, 1)
    nics = tuple(Nic(nic.name, nic.rate, nic.share, tuple(nic.addresses)) for nic in hello.nics)
    return Hello(hello.host, tuple(hello.addresses), nics, hello.relay_port)


def read_survey(survey: switch_pb2.Survey) -> list[Sender]:
    return [Sender(*(getattr(each, name) for name in Sender._fields)) for each in survey.senders]


def check_message(message: switch_pb2.AgentMessage) -> None:
    _check("the number of demands", len(message.demands), 0, MAX_TRANSFERS)
    _check("the number of closed transfers", len(message.closed), 0, 2 * MAX_TRANSFERS)
    _check("the number of jobs", len(message.jobs), 0, MAX_JOBS)
    _check("the number of tallies", len(message.tallies), 0, MAX_JOBS)
    _check("the length of health.fallback", len(message.health.fallback), 0, MAX_REASON_LENGTH)
    _check("the size of health", message.health.ByteSize(), 0, 64 * MAX_REASON_LENGTH)
    _check("clock", message.clock, 0, MAX_CLOCK_S)
    _check("plain_since", message.plain_since, 0, message.clock)
    _check("the number of survey.senders", len(message.survey.senders), 0, MAX_UNSTEERED)
    for sender in message.survey.senders:
        _check("the size of a sender", sender.ByteSize(), 0, MAX_REASON_LENGTH)
        _check("a sender's rate", sender.rate, 0, MAX_RATE)
    _check("the number of announcements", len(message.announcements), 0, MAX_ANNOUNCEMENTS)
    for announcement in message.announcements:
        _check("the length of an announcement's job", len(announcement.job), 1, MAX_NAME_LENGTH)
        _check("an announcement's weight", announcement.weight, MIN_WEIGHT, MAX_WEIGHT)
        _check("the size of an announcement", announcement.ByteSize(), 0, 10 * MAX_NAME_LENGTH)


def read_demand(
    demand: switch_pb2.Demand,
    src: tuple[str, str],
    dst: tuple[str, str],
    path: int,
    max_weight: float,
) -> Demand:
    """Each end is a host and its NIC."""
    _check("the length of job", len(demand.job), 1, MAX_NAME_LENGTH)
    _check("the length of destination", len(demand.destination), 1, MAX_NAME_LENGTH)
    _check("weight", weight := demand.weight or 1.0, MIN_WEIGHT, MAX_WEIGHT)
    _check("sockets", demand.sockets, 0, MAX_SOCKETS)
    _check("sent", demand.sent, 0, MAX_BYTES)
    _check("volume", demand.volume, 0, MAX_BYTES)
    _check("rate", demand.rate, 0, MAX_RATE)
    _check("period", demand.period, 0, MAX_PERIOD_S)
    _check("gap", demand.gap, 0, MAX_PERIOD_S)
    _check("carrier", demand.carrier, min(Carrier), max(Carrier))
    carrier = Carrier(demand.carrier)
    rate = demand.rate if demand.rate >= 1 else 0.0
    progress = Progress(demand.active, demand.sent, rate, demand.volume, demand.period, demand.gap)
    job = JobName(demand.user, demand.job)
    transfer = Transfer(job, src[0], dst[0], demand.id, (src[1], dst[1]), path, carrier)
    weight = min(weight, max_weight)
    flags = demand.summary, demand.side, demand.is_endless
    return Demand(transfer, progress, weight, demand.sockets, *flags)


def read_report(
    report: switch_pb2.JobReport, host: str, known: dict[JobName, Phases | None]
) -> JobReport:
    """`known` has the phases that the host has sent for each job, and is brought up to date."""
    _check("the length of job", len(report.job), 1, MAX_NAME_LENGTH)
    _check("period", report.period, 0, MAX_PERIOD_S)
    job, phases = JobName(report.user, report.job), report.phases
    if report.HasField("phases"):
        _check("the number of phases.sizes", len(phases.sizes), 0, MAX_BURSTS)
        _check("the number of phases.silences", len(phases.silences), *[len(phases.sizes)] * 2)
        for silence_s, size in zip(phases.silences, phases.sizes, strict=True):
            _check("a silence", silence_s, MIN_SILENCE_S, MAX_PERIOD_S)
            _check("a burst's size", size, 1, MAX_BYTES)
        known[job] = phases_from_wire(phases)
        _check("the number of jobs", len(known), 0, MAX_JOBS)
    return JobReport(job, host, known.get(job), report.period)


def read_measures(report: switch_pb2.JobReport, offset_s: float, since: float) -> Measures:
    """On the switch's clock, without the spans that began before `since`."""
    _check("burst_start", report.burst_start, 0, MAX_CLOCK_S)
    _check("the length of qos", len(report.qos), 0, MAX_NAME_LENGTH)
    _check("gpus", report.gpus, 0, MAX_GPUS)
    _check("the number of bursts", len(report.bursts), 0, MAX_SPANS + 1)
    _check("the number of samples", len(report.samples), 0, MAX_SPANS)
    for sample in (samples := _read_spans(report.samples, offset_s, since)):
        _check("a sample's seconds", sample.seconds, MIN_SILENCE_S, MAX_PERIOD_S)
        _check("a sample's size", sample.size, 1, MAX_BYTES)
        _check("a sample's iterations", sample.iterations, 1, 2**32)
    bursts = _read_spans(report.bursts, offset_s, since)
    return Measures(bursts, samples, report.burst_start + offset_s, report.gpus, report.qos)


def _read_spans(spans: Iterable[switch_pb2.Span], offset_s: float, since: float) -> list[Span]:
    moved = []
    for span in spans:
        start, seconds, size = span.start, span.seconds, span.size
        if not (0 <= start <= MAX_CLOCK_S and 0 <= seconds <= MAX_PERIOD_S and size <= MAX_BYTES):
            _check("a span's start", start, 0, MAX_CLOCK_S)
            _check("a span's seconds", seconds, 0, MAX_PERIOD_S)
            _check("a span's size", size, 0, MAX_BYTES)
        if start + offset_s >= since:
            moved.append(Span(start + offset_s, seconds, size, span.iterations, span.is_unqueued))
    return moved


def _check(what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise ValueError(f"{what} is {value:g}; it must be from {least:g} to {most:g}")
