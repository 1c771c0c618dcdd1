"""A switch's status as tables. Names come from users, so they are shown as text and escaped."""

import pwd
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from mlcc.model import POD_USER, Carrier, format_hostlist, format_rate, format_size, printable
from mlcc.rpc import switch_pb2

Json = dict[str, Any]

MAX_ROWS = 20
"""Of each table, the worst first. --json has them all."""
BUSY = 0.5
"""A link is listed from this load, or if jobs contend on it or its rate is not the one given."""


STEERINGS = {switch_pb2.Plan.TURNS: "turns", switch_pb2.Plan.CLASSES: "classes"}


def render(status: switch_pb2.Status, prediction: Json | None, *, in_full: bool = False) -> Group:
    """What needs attention comes first. Unless `in_full`, healthy links and hosts are summed up."""
    return Group(*_parts(status, prediction, in_full))


def _parts(
    status: switch_pb2.Status, prediction: Json | None, in_full: bool
) -> Iterator[RenderableType]:
    manner = "Observing only" if status.observing else f"Policy {printable(status.policy)}"
    manner += ", paused" if status.paused else ""
    connected, most = sum(host.connected for host in status.hosts), None if in_full else MAX_ROWS
    yield Text(f"{manner}; {connected} of {len(status.hosts)} hosts connected.")
    for warning in status.warnings:
        yield Text(f"Warning: {printable(warning)}.")
    jobs = sorted(
        status.jobs, key=lambda j: (-sum(f.cost for f in j.findings), -round(j.slowdown, 1))
    )
    if found := [[j.name, f"{f.cost:.0%}", f.text] for j in jobs for f in j.findings]:
        yield table(["job", "time lost", "why"], found, most)
    if troubled := [[h.name, f"fallback: {h.fallback}"] for h in status.hosts if h.fallback]:
        yield table(["host", "state"], troubled, most)
    columns = [
        "job",
        "user",
        "hosts",
        "weight",
        "period",
        "volume",
        "bursts",
        "slowdown",
        "steering",
    ]
    yield table(columns, map(_job_row, jobs), most) if jobs else Text("No job has sent yet.")
    by_reason: dict[str, list[str]] = {}
    for job in (job for job in jobs if job.reason and not status.observing):
        by_reason.setdefault(job.reason, []).append(job.name)
    if by_reason:
        reasons = [[_some(names), reason] for reason, names in by_reason.items()]
        yield table(["job", "why it is not steered"], reasons, most)
    if senders := sorted(status.unsteered, key=lambda sender: -sender.share):
        columns = ["not steered", "where", "rate", "why, and the remedy"]
        yield table(columns, map(_unsteered_row, senders), most)
    links = [link for link in status.links if in_full or _needs_attention(link)]
    if links := sorted(links, key=lambda link: (not link.contended, -link.load)):
        rows = (_link_row(link, status) for link in links)
        yield table(["link", "rate", "load", "contending jobs"], rows, most)
    if quiet := len(status.links) - len(links):
        yield Text(f"{quiet} {'other ' * bool(links)}links are uncontended, and under half full.")
    if prediction and prediction["jobs"]:
        yield table(["job", "period under MLCC", "saving"], map(_forecast_row, prediction["jobs"]))
        yield Text(f"Simulated: MLCC would save {prediction['saving']:.0%} of these jobs' time.")
    elif prediction:
        yield Text("No jobs with a period contend, so MLCC would save nothing.")


def user_name(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return "pods" if user == POD_USER else str(user)


def _some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _needs_attention(link: switch_pb2.LinkStatus) -> bool:
    is_as_given = link.rate and link.rate == link.given_rate
    return link.contended or link.load + link.unsteered_load >= BUSY or not is_as_given


def _link_row(link: switch_pb2.LinkStatus, status: switch_pb2.Status) -> list[str]:
    others = f", and {link.unsteered_load:.0%} unsteered" if link.unsteered_load else ""
    rivals = [status.jobs[i].name for i in link.jobs if link.contended]
    return [link.name, _rate(link), f"{link.load:.0%}{others}", _some(rivals, MAX_ROWS)]


def _rate(link: switch_pb2.LinkStatus) -> str:
    if not link.rate:
        return "unknown"
    return format_rate(link.rate) + (", measured" if link.rate != link.given_rate else "")


def _unsteered_row(sender: switch_pb2.Unsteered) -> list[str]:
    who = f"{sender.program}, process {sender.pid}" if sender.pid else sender.program or "unknown"
    way = f"{'from' if sender.incoming else 'to'} {sender.peer or 'anywhere'}"
    rate = format_rate(sender.rate) + (f", {sender.share:.0%}" if sender.share else "")
    return [who, f"{sender.host} {sender.nic} {way}", rate, f"{sender.reason}; {sender.remedy}"]


def _forecast_row(job: Json) -> list[str]:
    saving = f"{job['saving']:.0%}" if job["steered"] else "none; it would be left alone"
    return [job["name"], f"{job['period']:.3f} s", saving]


def _job_row(job: switch_pb2.JobStatus) -> list[str]:
    learned = [
        f"{job.period:.3f} s" if job.period else "unknown",
        format_size(job.volume) if job.volume else "?",
        str(job.bursts or "?"),
        f"{job.slowdown:.2f}" if job.slowdown else "?",
    ]
    hosts = format_hostlist(sorted({transfer.source for transfer in job.transfers}))
    is_rdma = any(Carrier(transfer.carrier).is_rdma for transfer in job.transfers)
    steering = STEERINGS.get(job.steering, "plain RDMA" if is_rdma else "plain TCP")
    if job.HasField("grant") and job.steering not in STEERINGS:
        steering = f"grant of {format_rate(job.grant)}"
    side_rate = sum(transfer.rate for transfer in job.transfers if transfer.side)
    if not job.reason and all(transfer.side for transfer in job.transfers):
        steering = f"background, at {format_rate(side_rate)}"
    elif side_rate:
        steering += f"; {format_rate(side_rate)} in the background"
    return [job.name, user_name(job.user), hosts, f"{job.weight:g}", *learned, steering]


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], most: int | None = None) -> Table:
    shown = Table(
        *(Column(name, overflow="fold") for name in columns),
        box=box.SIMPLE_HEAD,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )
    rows = list(rows)
    for row in rows[:most]:
        shown.add_row(*(Text(printable(cell)) for cell in row))
    if len(rows) > shown.row_count:
        shown.add_row(f"and {len(rows) - shown.row_count} more")
    return shown
