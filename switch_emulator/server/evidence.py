"""Evidence to and from its messages. A ValueError names what is wrong in one that is read."""

from collections.abc import Callable, Mapping

from mlcc.model import EVERYONE, MAX_NAME_LENGTH, JobName, Transfer
from mlcc.rpc import MAX_TRANSFERS, switch_pb2
from switch_emulator.diagnosis import Evidence, Flow, Process, Stall, Tally, Use, Window
from switch_emulator.scheduler import TransferState

MAX_FIGURE = 2.0**70
MAX_STALL_BYTES = 4096


def read_tally(message: switch_pb2.Tally, transfers: Mapping[Transfer, TransferState]) -> Tally:
    """`transfers` are the job's from that host. A merged one is known to cross only its uplinks."""
    totals, by_id = message.totals, {key.serial: state for key, state in transfers.items()}
    if len(totals.flows) > MAX_TRANSFERS or len(totals.program) > MAX_NAME_LENGTH:
        raise ValueError("a tally is too large")
    flows = {}
    for flow in totals.flows:
        if state := by_id.get(flow.id):
            links, peer = state.links, state.key.dst
            links = tuple(link for link in links if peer != EVERYONE or link.endswith("/up"))
            flows[flow.id] = Flow(peer, links, *_flow_figures(flow))
    origin, at, *sums = _checked(message.origin, totals.at, *_sums(totals))
    return Tally(origin, at, *sums, flows, Process(totals.pid, totals.program))  # type: ignore[arg-type, call-arg]


def read_stall(stall: switch_pb2.Stall, host_at: Callable[[str], str] = str) -> Stall:
    if stall.ByteSize() > MAX_STALL_BYTES:
        raise ValueError("a stall is too large")
    since, unanswered_s = _checked(stall.since, stall.unanswered)
    process, peers = Process(stall.pid, stall.program), tuple(map(host_at, stall.undelivered))
    states = stall.is_stopped, stall.is_working
    return Stall(since, unanswered_s, process, *states, peers, stall.has_unread)


def evidence_to_wire(name: JobName, evidence: Evidence) -> switch_pb2.Evidence:
    message = switch_pb2.Evidence(
        job=name.label,
        user=name.user,
        rates=evidence.rates,
        uses=[switch_pb2.Use(**use._asdict()) for use in evidence.uses],
        has_topology=evidence.has_topology,
    )
    for host, window in evidence.windows.items():
        totals = message.windows[host]
        totals.at, totals.seconds, totals.size, totals.iterations = window[:4]
        totals.sending, totals.paused, totals.paused_squares, totals.unhindered = window[4:8]
        totals.pid, totals.program = window.process
        for flow in window.flows:
            added = totals.flows.add(peer=flow.peer, links=flow.links)
            added.size, added.sending, added.queued, added.resent, added.local = flow[2:]
    for host, stall in evidence.stalls.items():
        own = message.stalls[host]
        own.since, own.unanswered, (own.pid, own.program), own.is_stopped = stall[:4]
        own.is_working, own.undelivered[:], own.has_unread = stall[4:]
    return message


def evidence_from_wire(message: switch_pb2.Evidence, clock_offset_s: float = 0.0) -> Evidence:
    windows, stalls = {}, {}
    for host, totals in sorted(message.windows.items()):
        flows = [Flow(f.peer, tuple(f.links), *_flow_figures(f)) for f in totals.flows]
        figures = totals.at + clock_offset_s, totals.seconds, *_sums(totals)
        windows[host] = Window(*figures, flows, Process(totals.pid, totals.program))
    for host, stall in sorted(message.stalls.items()):
        stalls[host] = read_stall(stall)._replace(since=stall.since + clock_offset_s)
    uses = [Use(*(getattr(use, name) for name in Use._fields)) for use in message.uses]
    return Evidence(windows, stalls, dict(message.rates), uses, message.has_topology)


def _sums(totals: switch_pb2.Totals) -> tuple[float, float, float, float, float, float]:
    pauses = totals.paused, totals.paused_squares
    return totals.size, totals.iterations, totals.sending, *pauses, totals.unhindered


def _flow_figures(flow: switch_pb2.FlowTotals) -> tuple[float, float, float, float, float]:
    _checked(*(figures := (flow.size, flow.sending, flow.queued, flow.resent, flow.local)))
    return figures


def _checked(*figures: float) -> tuple[float, ...]:
    if not (min(figures) >= 0 and sum(figures) < MAX_FIGURE):
        raise ValueError(f"a tally's figures must be from 0 to {MAX_FIGURE:g}")
    return figures
