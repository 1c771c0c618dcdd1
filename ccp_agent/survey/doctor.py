"""Say what this host supports, how to mend what it lacks, and who sends without being steered."""

import argparse
import asyncio
import os
from collections.abc import Sequence
from pathlib import Path
from socket import gethostname

from ccp_agent.discovery import Source, open_source
from ccp_agent.host import (
    IGNORED_PORTS,
    Egresses,
    Nics,
    can_mark_packets,
    check_host,
    namespace_of,
    parse_names,
    parse_ports,
    privilege_problem,
    rdma_ports,
    reach_problem,
    running_agent,
    tcp_sockets,
)
from ccp_agent.identity import STRANGER, Processes
from ccp_agent.survey.senders import Survey
from mlcc.config import argument
from mlcc.model import Cause, Job, explain, format_rate, printable
from mlcc.rpc import switch_pb2

LISTED = 20
"""The largest senders. Only the switch knows what share of a link each takes."""

FIRST_PID_NAMESPACE = 0xEFFFFFFC
"""The inode of the host's own."""

UNLABELLED = "pods are jobs only by their environment, unless the agent runs from the Helm chart"

READING_S = 0.5
"""Two of them show most jobs' bursts, and keep the command quick."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--interfaces",
        type=argument(parse_names),
        default="",
        metavar="NIC,NIC",
        help="as the agent's",
    )
    parser.add_argument(
        "--ignore-ports",
        type=argument(parse_ports),
        default=IGNORED_PORTS,
        metavar="PORT,PORT",
        help="as the agent's",
    )
    for flag in ("--jobs", "--background"):
        parser.add_argument(
            flag,
            type=argument(parse_names),
            default="",
            metavar="PATTERN,PATTERN",
            help="as the agent's",
        )
    parser.add_argument("--host", default=gethostname(), metavar="NAME", help="as the agent's")
    parser.epilog = 'It exits with 0 if an agent can run here. "--" marks what that does not need.'


def run(args: argparse.Namespace) -> int:
    nics = Nics(args.interfaces, args.ignore_ports)
    nics.check()
    print(f"Linux {os.uname().release}")
    findings = check_host()
    can_steer = any(finding.is_datapath and not finding.problem for finding in findings)
    faults = 0
    for feature, problem, is_datapath, is_needed in findings:
        faults += _print(feature, [problem], is_needed=is_needed or (is_datapath and not can_steer))
    if not privilege_problem():
        source = open_source()
        processes = Processes(args.host, args.jobs, source.environment, background=args.background)
        for feature, problem in _discovery_problems(source, processes).items():
            faults += _print(feature, [problem], is_needed=problem != UNLABELLED)
        senders = _unsteered(nics, source, processes)
        faults += _print("all bulk traffic is steered", senders, is_needed=bool(running_agent()))
    can_count = not privilege_problem() and bool(rdma_ports(nics))
    print(f"\n{_verdict(can_steer, can_count, faults)}")
    return 0 if can_steer or can_count else 1


def _verdict(can_steer: bool, has_rdma: bool, faults: int) -> str:
    if not can_steer:
        can = "can only show RDMA jobs, by their counters" if has_rdma else "cannot run an agent"
        return f'This host {can}; to steer jobs, mend the first "no".'
    can = f"can steer {'TCP and RDMA' if has_rdma else 'TCP'} jobs"
    if can_mark_packets():
        can += " and choose their paths"
    else:
        can += "; with Linux 6.6 it could also choose TCP's paths and hold downloads back"
    if faults:
        return f'This host {can}. It would do more with each "no" mended.'
    return f"This host {can}. {'Its agent is running' if running_agent() else 'Start mlcc agent'}."


def _print(feature: str, problems: Sequence[str | None], *, is_needed: bool) -> bool:
    """Returns whether it is a fault."""
    found = list(filter(None, problems))
    print(f"{'yes' if not found else 'no ' if is_needed else '-- '}  {feature}")
    for problem in found:
        print(f"     {problem}")
    return is_needed and bool(found)


def _discovery_problems(source: Source, processes: Processes) -> dict[str, str]:
    """By what each would keep from working."""
    pods = processes.pods
    return {
        "finding senders at once, in every namespace": source.problem,
        "seeing the host's processes": _hidden_processes(),
        "reaching other users' sockets": reach_problem(),
        "entering containers' networks": _namespace_problem(),
    } | ({"naming pods": pods.read() if pods.has_api else UNLABELLED} if pods.are_here else {})


def _hidden_processes() -> str:
    if Path("/proc/self/ns/pid").stat().st_ino == FIRST_PID_NAMESPACE:
        return ""
    return "only jobs in this container are found; give it hostPID, or --pid=host"


def _namespace_problem() -> str:
    try:
        with namespace_of(os.getpid()) as namespace:
            next(tcp_sockets(0, namespace), None)
    except OSError as error:
        return f"{error.strerror}; it needs CAP_SYS_ADMIN and CONFIG_INET_DIAG"
    return ""


def _unsteered(nics: Nics, source: Source, processes: Processes) -> list[str]:
    def job_of(pid: int) -> Job | None:
        identity = processes.identify(pid)
        return identity.job if identity and identity.doubt != STRANGER else None

    async def read() -> Sequence[switch_pb2.Unsteered]:
        listening = asyncio.create_task(source.serve(lambda pid, i: seen.update({i: (pid, 0.0)})))
        for _ in range(3):
            await asyncio.sleep(READING_S)
            found = survey.read()
        listening.cancel()
        # Only an agent knows which jobs it follows, and `mlcc status` has the rest.
        unknown = (Cause.RDMA, Cause.CONTROL) if agent else ()
        return [sender for sender in found.senders if sender.cause not in unknown]

    nics.refresh()
    agent, seen = running_agent(), dict[int, tuple[int, float]]()
    survey = Survey(nics, Egresses(nics), source, job_of, lambda socket: None, seen.copy)
    try:
        senders = asyncio.run(read())
    except OSError as error:
        return [f"cannot list the sockets: {error.strerror}; it needs CONFIG_INET_DIAG"]
    lines = []
    for sender in senders[:LISTED]:
        who = f"{sender.program} (process {sender.pid})" if sender.program else "something"
        what = f"{'receives' if sender.incoming else 'sends'} {format_rate(sender.rate)}"
        why = "; ".join(explain(sender.cause))
        lines.append(printable(f"{who} {what} on {sender.nic}: {why}"))
    return lines
