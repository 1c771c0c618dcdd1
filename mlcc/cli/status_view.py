"""A switch's status as tables. Names come from users, so they are shown as text and escaped."""

import pwd
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from mlcc.model import POD_USER, Carrier, format_rate, format_size, printable
from mlcc.rpc import switch_pb2

Json = dict[str, Any]

MAX_ROWS = 20
"""Of each table but the jobs', the worst first. --json has them all."""


STEERINGS = {switch_pb2.Plan.TURNS: "turns", switch_pb2.Plan.CLASSES: "classes"}


def render(status: switch_pb2.Status, prediction: Json | None) -> Group:
    return Group(*_parts(status, prediction))


def _parts(status: switch_pb2.Status, prediction: Json | None) -> Iterator[RenderableType]:
    manner = "Observing only" if status.observing else f"Policy {printable(status.policy)}"
    manner += ", paused" if status.paused else ""
    connected = sum(host.connected for host in status.hosts)
    yield Text(f"{manner}; {connected} of {len(status.hosts)} hosts connected.")

    for warning in status.warnings:
        yield Text(f"Warning: {printable(warning)}.")

    columns = ["job", "user", "weight", "period", "volume", "bursts", "slowdown", "steering"]
    yield (
        table(columns, map(_job_row, status.jobs)) if status.jobs else Text("No job has sent yet.")
    )
    if reasons := [
        [job.name, job.reason] for job in status.jobs if job.reason and not status.observing
    ]:
        yield table(["job", "why it is not steered"], reasons, MAX_ROWS)
    if senders := sorted(status.unsteered, key=lambda sender: -sender.share):
        columns = ["not steered", "where", "rate", "why, and the remedy"]
        yield table(columns, map(_unsteered_row, senders), MAX_ROWS)
    if links := sorted(status.links, key=lambda link: (not link.contended, -link.load)):
        rows = [
            [
                link.name,
                _rate(link),
                f"{link.load:.0%}"
                + (f", and {link.unsteered_load:.0%} unsteered" if link.unsteered_load else ""),
                ", ".join(status.jobs[i].name for i in link.jobs) if link.contended else "",
            ]
            for link in links
        ]
        yield table(["link", "rate", "load", "contending jobs"], rows, MAX_ROWS)
    if hosts := sorted(status.hosts, key=lambda host: not host.fallback):
        rows = [[h.name, f"fallback: {h.fallback}" if h.fallback else "ok"] for h in hosts]
        yield table(["host", "state"], rows, MAX_ROWS)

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
    learned = ["unknown", "?", "?", "?"]
    if job.volume:
        bursts = str(job.bursts or "?")
        learned = [f"{job.period:.3f} s", format_size(job.volume), bursts, f"{job.slowdown:.2f}"]
    is_rdma = any(Carrier(transfer.carrier).is_rdma for transfer in job.transfers)
    steering = STEERINGS.get(job.steering, "plain RDMA" if is_rdma else "plain TCP")
    if job.HasField("grant") and job.steering not in STEERINGS:
        steering = f"grant of {format_rate(job.grant)}" + ", RDMA" * is_rdma
    side_rate = sum(transfer.rate for transfer in job.transfers if transfer.side)
    if not job.reason and all(transfer.side for transfer in job.transfers):
        steering = f"background, at {format_rate(side_rate)}"
    elif side_rate:
        steering += f"; {format_rate(side_rate)} in the background"
    return [job.name, user_name(job.user), f"{job.weight:g}", *learned, steering]


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], most: int | None = None) -> Table:
    shown = Table(*(Column(name, overflow="fold") for name in columns), box=box.SIMPLE_HEAD)
    rows = list(rows)
    for row in rows[:most]:
        shown.add_row(*(Text(printable(cell)) for cell in row))
    if len(rows) > shown.row_count:
        shown.add_row(f"and {len(rows) - shown.row_count} more")
    return shown
