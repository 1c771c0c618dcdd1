"""Run this host's agent: it follows each job's progress, and steers its sockets as planned."""

import argparse
import asyncio
import logging
import re
import socket
import sys
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from ccp_agent.control import Failover, Health, SwitchClient
from ccp_agent.discovery import Discovery, Flows, Takeover, guarded, open_source
from ccp_agent.host import (
    DEFAULT_CONTROL,
    IGNORED_PORTS,
    MODULE_CONTROL,
    Nics,
    bpf_problem,
    default_control,
    load_bpf,
    load_watcher,
    module_is_loaded,
    parse_names,
    parse_ports,
    privilege_problem,
    rdma_ports,
    restore_default,
    sole_agent,
)
from ccp_agent.identity import Processes, parse_qos_weights
from ccp_agent.native import DatapathError, Receiver, Transport
from ccp_agent.runtime import Algorithm, Runtime, installed_names, make_installed, run_file
from ccp_agent.shaping import (
    RELAY_PORT,
    Jobs,
    KernelJobs,
    NoDatapath,
    SeenJobs,
    TakeTurns,
    Voices,
    relaying,
)
from ccp_agent.survey import Survey
from mlcc.cli import run_command
from mlcc.config import add_client_arguments, argument
from mlcc.model import UserError, parse_rate, suggest
from mlcc.rpc import (
    PROTOCOL,
    Credentials,
    Metric,
    add_metrics_argument,
    serve_metrics,
    switch_pb2,
    until_stopped,
)

__all__: list[str] = []

_REFERENCE_MODULE = (
    "this is the reference ccp-kernel module, on which steering could not fail open; "
    "load MLCC's own module, use --datapath bpf, or give an --algorithm"
)

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_client_arguments(parser)
    parser.add_argument(
        "--datapath",
        choices=["auto", "bpf", "netlink", "none"],
        default="auto",
        help="auto uses the kernel module if it is loaded, and eBPF otherwise. With none, or where "
        "neither can run, only RDMA jobs are seen, by their NICs' counters",
    )
    parser.add_argument(
        "--algorithm",
        default="mlcc",
        metavar="NAME|FILE.py",
        help="mlcc (the default), a baseline, or a pyportus file; its own flags may follow",
    )
    parser.add_argument(
        "--host",
        default=socket.gethostname(),
        metavar="NAME",
        help="this host's name in the topology (default: its host name)",
    )
    parser.add_argument(
        "--link-rate",
        type=argument(parse_rate),
        metavar="RATE",
        help="a first guess at the NIC's rate, like 100Gbit (default: what the NIC reports)",
    )
    parser.add_argument(
        "--interfaces",
        type=argument(parse_names),
        default="",
        metavar="NIC,NIC",
        help="schedule only connections on these (default: all)",
    )
    parser.add_argument(
        "--ignore-ports",
        type=argument(parse_ports),
        default=IGNORED_PORTS,
        metavar="PORT,PORT",
        help="never schedule these, unless a background program uses them (default: %(default)s)",
    )
    parser.add_argument(
        "--jobs",
        type=argument(parse_names),
        default="",
        metavar="PATTERN,PATTERN",
        help="containers and systemd units whose names fit these, like 'train-*', are jobs",
    )
    parser.add_argument(
        "--background",
        type=argument(parse_names),
        default="",
        metavar="PATTERN,PATTERN",
        help="containers, systemd units and pods (as NAMESPACE/NAME) whose names fit these get "
        "only what jobs leave",
    )
    parser.add_argument(
        "--qos-weights",
        type=argument(parse_qos_weights),
        default="",
        metavar="NAME=W,NAME=W",
        help="jobs of this Slurm QOS or Kubernetes priority class get this weight, not their own",
    )
    parser.add_argument(
        "--relay-port",
        type=argument(_parse_port),
        default=RELAY_PORT,
        metavar="PORT",
        help="the UDP port at which other hosts' claims arrive (default: %(default)s)",
    )
    add_metrics_argument(parser)
    parser.add_argument(
        "--name",
        type=argument(_parse_name),
        default="mlcc",
        help="the eBPF congestion control's name; agents that share a kernel need one each",
    )
    parser.set_defaults(unknown=[])


def run(args: argparse.Namespace) -> int:
    own_flags = args.unknown[1:] if args.unknown[:1] == ["--"] else args.unknown
    try:
        if args.algorithm.endswith(".py"):
            run_file(Path(args.algorithm), own_flags, partial(_serve, args))
        elif args.algorithm not in ("mlcc", "slots"):  # the switch's --policy tells these apart
            if args.algorithm not in installed_names():
                fix = suggest(args.algorithm, ["mlcc", *installed_names(), "FILE.py"])
                raise UserError(f"unknown algorithm {args.algorithm!r}; {fix}")
            (nics := Nics(args.interfaces)).refresh()
            link_rate = args.link_rate or nics.link_rate()
            _serve(args, make_installed(args.algorithm, own_flags, link_rate))
        elif own_flags:
            raise UserError(f"unknown argument {own_flags[0]!r}; see mlcc agent --help")
        else:
            _serve(args, None)
    except DatapathError as error:
        raise UserError(str(error)) from None
    return 0


def _serve(args: argparse.Namespace, algorithm: Algorithm | None) -> None:
    """With no algorithm, jobs take turns."""
    sys.setswitchinterval(0.0005)  # so that no other thread keeps a grant waiting for long
    tls = Credentials.read(args.tls) if args.tls else None
    nics = Nics(args.interfaces, args.ignore_ports)
    nics.check()
    nics.refresh()
    if algorithm and args.datapath == "none":
        raise UserError("an --algorithm needs a datapath; leave out --datapath none")
    if problem := privilege_problem():
        raise UserError(problem)

    is_module = args.datapath == "netlink" or (args.datapath == "auto" and module_is_loaded())
    control = MODULE_CONTROL if is_module else args.name

    def connect() -> "closing[Transport]":
        return closing(Transport.netlink() if is_module else load_bpf(control))

    with sole_agent(args.name):
        if not algorithm and (why := _why_only_count(args.datapath, nics)):
            asyncio.run(_count(args, nics, tls, why))
        elif algorithm:
            with connect() as transport:
                asyncio.run(_run_everywhere(args, algorithm, transport, control, nics))
        else:
            with guarded(args.name, control) as beat, connect() as transport:
                if not transport.extended:
                    raise UserError(_REFERENCE_MODULE)
                with relaying(args.host, transport, args.relay_port) as voices:
                    asyncio.run(_take_turns(args, nics, (transport, control, voices), tls, beat))


def _why_only_count(datapath: str, nics: Nics) -> str:
    if datapath == "auto" and not module_is_loaded() and rdma_ports(nics) and bpf_problem():
        return "no datapath can run here; see mlcc doctor"
    return "its agent has --datapath none" if datapath == "none" else ""


async def _count(args: argparse.Namespace, nics: Nics, tls: Credentials | None, why: str) -> None:
    client = SwitchClient(partial(_hello, args, nics))
    failover, jobs = Failover(client, args.switch, tls), Jobs(NoDatapath(), client)
    processes = Processes(
        args.host, args.jobs, qos_weights=args.qos_weights, background=args.background
    )
    seen = SeenJobs(jobs, nics, processes, client)
    client.set_health(trouble := f"it only sees RDMA jobs, and steers nothing, since {why}", ())
    log.warning("%s", trouble)

    async def measure() -> list[Metric]:
        return [
            Metric("mlcc_agent_connected", "A switch answers", [({}, client.connected)]),
            *seen.counted.measure(),
        ]

    with serve_metrics(args.metrics, measure):
        await until_stopped(seen.serve(), failover.serve(), ready=failover.tried)


async def _run_everywhere(
    args: argparse.Namespace,
    algorithm: Algorithm,
    transport: Transport,
    control: str,
    nics: Nics,
) -> None:
    def problem() -> str:
        default = DEFAULT_CONTROL.read_text().strip()
        return (
            ""
            if default == control
            else f"net.ipv4.tcp_congestion_control was changed to {default}"
        )

    runtime = Runtime(transport, algorithm)
    health = Health(transport, runtime, SwitchClient(partial(_hello, args, nics)), problem)

    async def measure() -> list[Metric]:
        return health.measure()

    with serve_metrics(args.metrics, measure), default_control(control, args.name):
        log.info("new TCP connections use %s", control)
        await until_stopped(runtime.serve(), health.serve())


async def _take_turns(
    args: argparse.Namespace,
    nics: Nics,
    datapath: tuple[Transport, str, Voices],
    tls: Credentials | None,
    beat: Callable[[], Coroutine[Any, Any, None]],
) -> None:
    transport, control, voices = datapath
    is_bpf, source, jobs = control != MODULE_CONTROL, open_source(), KernelJobs(transport, voices)
    _watcher = load_watcher(control) if is_bpf else None  # the module has its own
    client = SwitchClient(partial(_hello, args, nics, voices.port))
    failover = Failover(client, args.switch, tls)
    processes = Processes(
        args.host, args.jobs, source.environment, args.qos_weights, args.background
    )
    discovery = Discovery(source, processes, client, nics, Flows(jobs.watch, all_namespaces=is_bpf))
    takeover = Takeover(args.name, control, source)
    turns = TakeTurns(jobs, client, nics, discovery, takeover, partial(Receiver, control))
    runtime = Runtime(transport, turns, turns.on_job_event)

    def problem() -> str:
        return discovery.problem or turns.paths.problem or turns.downloads.problem

    health = Health(transport, runtime, client, problem, voices.unheard)
    survey = Survey(
        nics,
        discovery.egresses,
        source,
        discovery.job_of,
        lambda s: turns.is_joined((s.local, s.remote)),
        discovery.senders.copy,
        turns.counted.carried.copy,
    )

    def on_survey(result: switch_pb2.Survey) -> None:
        client.send_survey(result)
        turns.see_received(survey.received)
        turns.see_followed(survey.followed)

    async def measure() -> list[Metric]:
        return [*health.measure(), *turns.measure(), voices.measure()]

    restore_default(control, args.name)
    with serve_metrics(args.metrics, measure):
        default = DEFAULT_CONTROL.read_text().strip()
        log.info(
            "new TCP connections use %s, and only those of steered jobs move to %s",
            default,
            control,
        )
        await until_stopped(
            runtime.serve(),
            health.serve(),
            turns.serve(args.name, runtime.drain),
            failover.serve(),
            beat(),
            survey.serve(on_survey),
            ready=failover.tried,
        )


def _hello(args: argparse.Namespace, nics: Nics, relay_port: int = 0) -> switch_pb2.Hello:
    hello = switch_pb2.Hello(
        host=args.host,
        addresses=sorted({*nics.addresses, *nics.in_use}),
        protocol=PROTOCOL,
        relay_port=relay_port,
    )
    for nic in nics.managed:
        rate = args.link_rate * nic.share if args.link_rate else nic.rate
        addresses = {*nic.addresses, *(a for a, name in nics.in_use.items() if name == nic.name)}
        hello.nics.add(name=nic.name, rate=rate, share=nic.share, addresses=sorted(addresses))
    return hello


def _parse_port(text: str) -> int:
    if len(ports := parse_ports(text)) != 1:
        raise ValueError(f"{text!r} is not one port")
    return min(ports)


def _parse_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]{1,15}", text):
        raise ValueError(f"{text!r} must be 1 to 15 letters, digits and underscores")
    return text


if __name__ == "__main__":
    raise SystemExit(run_command("agent", sys.modules[__name__], sys.argv[1:]))
