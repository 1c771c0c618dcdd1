"""Build a scenario's network from namespaces on this machine, and run commands on its hosts."""

import argparse
import os
import sys

from ccp_agent.host import privilege_problem
from mlcc.cli import become
from mlcc.model import UserError, suggest
from mlcc_lab.testbed import (
    NAMESPACES,
    STANDING,
    SWITCH,
    Testbed,
    address6_of,
    address_of,
    check_machine,
    enter,
    owned_testbed,
    parse_choice,
    remove_unowned,
)
from mlcc_workloads.scenarios import find_scenario, load_scenario


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    up = actions.add_parser("up", help="build the network, with switch and agents where needed")
    up.add_argument("scenario", metavar="SCENARIO", help="a file, or a built-in name like pair")
    up.add_argument(
        "--algorithm",
        default="mlcc",
        metavar="A",
        help="mlcc (the default), slots, a kernel's like cubic, a baseline, or a FILE.py",
    )
    up.add_argument("--unshaped", action="store_true", help="limit no link's rate")
    up.add_argument("--observe", action="store_true", help="have the switch control nothing")
    up.set_defaults(action=_up)
    execute = actions.add_parser("exec", help="run a command on a host")
    execute.add_argument("host", metavar="HOST")
    execute.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD")
    execute.set_defaults(action=_exec)
    address = actions.add_parser("address", help="print a host's address; its device is eth0")
    address.add_argument("host", metavar="HOST")
    address.add_argument("-6", dest="ipv6", action="store_true", help="the IPv6 one")
    address.set_defaults(action=_address)
    actions.add_parser("down", help="remove it all, also after a crash").set_defaults(action=_down)


def run(args: argparse.Namespace) -> int:
    return int(args.action(args))


def _up(args: argparse.Namespace) -> int:
    network = load_scenario(find_scenario(args.scenario), need_jobs=False).network
    algorithm = parse_choice(args.algorithm)
    if args.observe and not algorithm.needs_switch:
        raise UserError(f"--observe needs a switch, and {args.algorithm} has none")
    if network.rdma:
        raise UserError("a network with rdma has guests for hosts; play it with mlcc bench")
    check_machine(network)
    with owned_testbed(STANDING, keep=True) as testbed:
        testbed.build(network, algorithm, shaped=not args.unshaped, observe=args.observe)
    logs = f"; logs are in {testbed.folder}" if testbed.daemons else ""
    print(f"hosts h1 to h{network.hosts} are up under {args.algorithm}{logs}", file=sys.stderr)
    return 0


def _exec(args: argparse.Namespace) -> int:
    host, testbed = _host(args), Testbed(STANDING)
    _need_root()
    enter(NAMESPACES / testbed.namespace(host), host, testbed.folder / "hosts")
    # So that `mlcc status` on a host finds the testbed's switch.
    return become(args.command, {**os.environ, "MLCC_STATUS_SWITCH": SWITCH})


def _address(args: argparse.Namespace) -> int:
    print((address6_of if args.ipv6 else address_of)(_host(args)))
    return 0


def _down(args: argparse.Namespace) -> int:
    _need_root()
    remove_unowned()
    return 0


def _host(args: argparse.Namespace) -> str:
    hosts = Testbed(STANDING).hosts
    if args.host not in hosts:
        raise UserError(f"unknown host {args.host!r}; {suggest(args.host, hosts)}")
    return str(args.host)


def _need_root() -> None:
    if problem := privilege_problem():
        raise UserError(problem)
