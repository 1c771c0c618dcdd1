"""Say what this host supports, how to mend what it lacks, and who sends without being steered."""

import argparse
import os
import time

from ccp_agent.host import (
    DEFAULT_CONTROL,
    IGNORED_PORTS,
    Nics,
    check_host,
    parse_names,
    parse_ports,
    privilege_problem,
    running_agent,
)
from ccp_agent.survey.senders import Survey
from mlcc.config import argument
from mlcc.model import explain, format_rate, printable

LISTED = 20
"""The largest senders. Only the switch knows what share of a link each takes."""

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
    parser.epilog = "It exits with 0 if an agent can run here."


def run(args: argparse.Namespace) -> int:
    nics = Nics(args.interfaces, args.ignore_ports)
    nics.check()
    print(f"Linux {os.uname().release}")
    findings = check_host()
    for finding in findings:
        _print(finding.feature, [finding.problem] if finding.problem else [])
    if not privilege_problem():
        _print("all bulk traffic is steered", _unsteered(nics))
    return 0 if any(finding.is_datapath and not finding.problem for finding in findings) else 1


def _print(feature: str, problems: list[str]) -> None:
    print(f"{'no ' if problems else 'yes'}  {feature}")
    for problem in problems:
        print(f"     {problem}")


def _unsteered(nics: Nics) -> list[str]:
    nics.refresh()
    control = DEFAULT_CONTROL.read_text().strip() if running_agent() else ""
    survey = Survey(nics, control, lambda connection: None)
    try:
        for _ in range(2):
            survey.read()
            time.sleep(READING_S)
        senders = survey.read().senders
    except OSError as error:
        return [f"cannot list the sockets: {error.strerror}; it needs CONFIG_INET_DIAG"]
    lines = []
    for sender in senders[:LISTED]:
        who = f"{sender.program} (process {sender.pid})" if sender.program else "something"
        what = f"{'receives' if sender.incoming else 'sends'} {format_rate(sender.rate)}"
        why = "; ".join(explain(sender.cause))
        lines.append(printable(f"{who} {what} on {sender.nic}: {why}"))
    return lines
