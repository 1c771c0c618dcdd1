"""A scenario's network, with the switch and the agents that an algorithm needs."""

import fcntl
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w

from ccp_agent.host import testbed_problem
from mlcc.config import CONFIGURABLE_COMMANDS, FILE_VARIABLE, try_lock
from mlcc.model import MAX_WEIGHT, UserError
from mlcc_lab.testbed.algorithms import Choice
from mlcc_lab.testbed.cleanup import TESTBEDS, agent_name, namespace_prefix, remove_testbed
from mlcc_lab.testbed.guests import CLOCK, MAX_GUESTS, guest_commands, guests_problem, in_guest
from mlcc_lab.testbed.network import CORE, MAX_HOSTS, SWITCH_ADDRESS, address_of, build_network
from mlcc_workloads.scenarios import Network

STANDING = "up"
"""The testbed of `mlcc testbed`. Others are named after the process that owns them."""

SWITCH = f"{SWITCH_ADDRESS}:7411"
READY_S = 120.0
READY_PER_HOST_S = 2.0
"""Daemons start slowly in an emulated guest, and many share its CPU."""


def check_machine(network: Network) -> None:
    if network.hosts > MAX_HOSTS:
        raise UserError(f"the testbed has at most {MAX_HOSTS} hosts; use mlcc simulate")
    if network.racks * (network.nics if network.rails else 1) > MAX_HOSTS:
        raise UserError(f"the testbed has at most {MAX_HOSTS} rack switches; use mlcc simulate")
    if network.paths > 1 and not Path("/proc/sys/net/ipv4/fib_multipath_hash_seed").exists():
        raise UserError("network.paths needs Linux 6.11, with multipath routes; use mlcc simulate")
    if network.rdma and network.hosts > MAX_GUESTS:
        raise UserError(f"the testbed has at most {MAX_GUESTS} hosts with RDMA; use mlcc simulate")
    if problem := testbed_problem() or (guests_problem() if network.rdma else ""):
        raise UserError(problem)
    if network.loss and not shutil.which("nft"):
        raise UserError("network.loss needs nft; install nftables")


class Testbed:
    __test__ = False  # not a pytest class

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = TESTBEDS / name
        self.network: Network | None = None
        """As this process has built it."""
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}
        self.guests: dict[str, float] = {}
        """The hosts that have one, and by how much its clock is ahead."""

    @property
    def hosts(self) -> list[str]:
        try:
            return list(json.loads((self.folder / "hosts.json").read_text()))
        except FileNotFoundError:
            raise UserError("no testbed is up; start one with mlcc testbed up") from None

    def namespace(self, node: str) -> str:
        return namespace_prefix(self.name) + node

    def popen(self, node: str, command: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
        """In a session of its own, so that Ctrl-C reaches only the testbed's owner."""
        if node in self.guests:
            node, command = CORE, in_guest(node, command, options.pop("env", {}))
        inside = ["ip", "netns", "exec", self.namespace(node), *command]
        return subprocess.Popen(inside, start_new_session=True, **options)

    def log(self, daemon: str) -> str:
        """A daemon is "switch", the host of an agent, or "guest" and a host."""
        return (self.folder / f"{daemon}.log").read_text(errors="replace")

    def start_switch(self, *flags: str, has_topology: bool = True) -> None:
        files = ["--topology", str(self.folder / "topology.toml")] if has_topology else []
        files += ["--state", str(self.folder)]
        self._start({"switch": ["switch", "--listen", SWITCH, "--insecure", *files, *flags]})

    def start_agents(self, hosts: Sequence[str], *flags: str) -> None:
        def command(host: str) -> list[str]:
            name = f"--name={agent_name(self.name, host)}"
            own = "--interfaces=eth0" if host in self.guests else name
            return ["agent", "--switch", SWITCH, "--host", host, own, *flags]

        self._start({host: command(host) for host in hosts})

    def await_switch(self, hosts: Sequence[str]) -> None:
        deadline = time.monotonic() + READY_S
        for host in hosts:
            while "connected to the switch" not in self.log(host):
                self.check_daemons(host, "switch")
                if time.monotonic() > deadline:
                    raise UserError(f"the agent of {host} cannot reach the switch")
                time.sleep(0.02)

    def check_daemons(self, *names: str) -> None:
        for name in names or list(self.daemons):
            if (daemon := self.daemons.get(name)) and daemon.poll() is not None:
                log = self.log(name).rstrip()
                said = re.split(r"^mlcc (?:agent|switch): (?:error: )?|: error: ", log, flags=re.M)
                why = said[-1][-2000:]
                who = (
                    f"the {name}"
                    if name.startswith(("switch", "guest"))
                    else f"the agent of {name}"
                )
                raise UserError(f"{who} has stopped: {why or 'it was killed'}")

    def build(
        self,
        network: Network,
        algorithm: Choice | str | None,
        *,
        shaped: bool = True,
        observe: bool = False,
        told: Network | None = None,
    ) -> None:
        """With no algorithm, the caller starts what it wants. The switch is `told` a network."""
        self.network, hosts = network, network.host_names
        choice = Choice(algorithm) if isinstance(algorithm, str) else algorithm
        in_kernel = choice.name if choice and choice.is_in_kernel else None
        # What an agent leaves alone runs as in the baseline, whatever this machine's default is.
        control = "cubic" if choice and choice.needs_switch else in_kernel
        build_network(network, self.namespace(""), None if network.rdma else control, shaped=shaped)
        if network.rdma:
            self._boot_guests(hosts)
        (self.folder / "topology.toml").write_text(_topology_text(told or network))
        names = "".join(f"{address_of(host)} {host}\n" for host in hosts)
        # A listener on both families sees its peers so, and PyTorch waits for their names.
        names += "".join(f"::ffff:{address_of(host)} {host}-mapped\n" for host in hosts)
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n::1 ip6-localhost\n{names}")
        if choice and choice.needs_switch:
            # A scenario's weights are the operator's, so none is capped.
            flags = [f"--max-weight={MAX_WEIGHT}", *choice.flags, *["--observe"] * observe]
            self.start_switch("--policy", choice.name, *flags)
            self.start_agents(hosts)
            self.await_switch(hosts)
        elif choice and not in_kernel:
            link = f"--link-rate={network.link * 8:f}bit"
            self.start_agents(hosts, link, "--algorithm", choice.name, "--", *choice.flags)
        (self.folder / "hosts.json").write_text(json.dumps(hosts))

    def _boot_guests(self, hosts: Sequence[str]) -> None:
        commands = guest_commands(self.folder, {host: self.namespace(host) for host in hosts})
        for host, command in commands.items():
            with (self.folder / f"guest {host}.log").open("w") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self.daemons[f"guest {host}"] = self.popen(host, command, **streams)
        self.guests = dict.fromkeys(hosts, 0.0)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        clocks = {h: self.popen(h, [sys.executable, "-ISc", CLOCK], **pipes) for h in hosts}
        for host, clock in clocks.items():
            if not (clock.stdout and clock.stdout.readline()):
                raise UserError(f"{host} has not booted: {self.log(f'guest {host}')[-2000:]}")
        for host, clock in clocks.items():
            asked_at = time.monotonic()
            self.guests[host] = float(clock.communicate(b"\n")[0]) - asked_at

    def _start(self, commands: dict[str, list[str]]) -> None:
        """Returns once all have said that they are ready, which none in a guest can."""
        path = self.folder / "ready.socket"
        path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.bind(str(path))
            notices.settimeout(0.1)
            for name, arguments in commands.items():
                with (self.folder / f"{name}.log").open("w") as log:
                    self.daemons[name] = self.popen(
                        CORE if name == "switch" else name,
                        [sys.executable, "-P", "-u", "-m", "mlcc", *arguments],
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        env={**_unconfigured(), "NOTIFY_SOCKET": str(path)},
                    )
            waiting = len(commands.keys() - self.guests.keys())
            deadline = time.monotonic() + READY_S + READY_PER_HOST_S * waiting
            while waiting:
                self.check_daemons(*commands)
                if time.monotonic() > deadline:
                    raise UserError(f"{waiting} of {', '.join(commands)} did not get ready")
                with suppress(TimeoutError):
                    notices.recv(64)
                    waiting -= 1


@contextmanager
def owned_testbed(name: str | None = None, *, keep: bool = False) -> Iterator[Testbed]:
    """An empty testbed. A janitor removes it however this process ends, unless it is to be kept
    and the block ends well."""
    testbed = Testbed(name or f"{os.getpid():x}")
    if name is None:
        remove_testbed(testbed.name)  # of a dead process that had this id
    try:
        testbed.folder.mkdir(parents=True)
    except FileExistsError:
        raise UserError("a testbed is up already; remove it with mlcc testbed down") from None
    with (testbed.folder / "owner").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        janitor = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("janitor.py"), testbed.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        kept = False
        try:
            yield testbed
            kept = keep
        finally:
            if not kept:
                remove_testbed(testbed.name)
            janitor.communicate(b"dismissed")
            for daemon in testbed.daemons.values():
                daemon.poll()


def remove_unowned() -> None:
    """Removes the standing testbed, and any whose owner died together with its janitor."""
    names = {folder.name for folder in TESTBEDS.glob("*")} | {STANDING}
    for name in sorted(names):
        with suppress(FileNotFoundError), (TESTBEDS / name / "owner").open() as lock:
            if not try_lock(lock, fcntl.LOCK_EX):
                continue
        remove_testbed(name)


def _unconfigured() -> dict[str, str]:
    """The environment, without what configures this machine's own daemons."""
    theirs = tuple(f"MLCC_{command.upper()}_" for command in CONFIGURABLE_COMMANDS)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    return {**kept, FILE_VARIABLE: os.devnull}


def _topology_text(network: Network) -> str:
    uplink = f"{(network.uplink or network.link) * 8:f}bit"
    rails = [f"eth{nic}" for nic in range(network.nics)] if network.rails else []
    racks = [
        {"name": rack, "uplink": uplink, "hosts": hosts, "paths": network.paths, "rails": rails}
        for rack, hosts in network.hosts_by_rack().items()
    ]
    link = f"{network.link * 8:f}bit"
    return tomli_w.dumps({"link": link, "classes": network.classes, "rack": racks})
