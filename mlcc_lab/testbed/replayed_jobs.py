"""Runs a scenario's job on a testbed as one replayer on each of its hosts."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mlcc.model import IGNORE_VARIABLE, NAME_VARIABLE, WEIGHT_VARIABLE, UserError
from mlcc.shim import following_rdma
from mlcc_lab.testbed.network import address6_of, address_of
from mlcc_lab.testbed.testbed import Testbed
from mlcc_workloads.replay import REPLAYER, VERBS_REPLAYER, Rank, Step
from mlcc_workloads.scenarios import JobSpec


class Replaying:
    def __init__(self, host: str, child: "subprocess.Popen[bytes]", ahead_s: float) -> None:
        """`ahead_s` is of its clock."""
        self.host = host
        self._child, self._ahead_s = child, ahead_s
        self._unread = b""

    def say(self, value: object) -> None:
        assert self._child.stdin
        self._child.stdin.write(json.dumps(value).encode() + b"\n")
        self._child.stdin.flush()

    def start(self, at: float) -> None:
        self.say(at + self._ahead_s)

    def fileno(self) -> int:
        assert self._child.stdout
        return self._child.stdout.fileno()

    def read(self) -> list[dict[str, Any]]:
        if not (data := os.read(self.fileno(), 1 << 16)):
            why = self._child.communicate()[1].decode().strip() or "it was killed"
            raise UserError(f"its rank on {self.host} has stopped: {why}")
        *lines, self._unread = (self._unread + data).split(b"\n")
        reports = map(json.loads, lines)
        return [r | {"end": r["end"] - self._ahead_s} if "end" in r else r for r in reports]


@contextmanager
def start_replayers(
    testbed: Testbed, job: JobSpec, port: int, checked: bool
) -> Iterator[list[Replaying]]:
    """Each reports once it is ready, and then waits to be told when to start."""
    environment, network = _environment(job), testbed.network
    ipv6, rdma = bool(network and network.ipv6), bool(network and network.rdma)
    if rdma and "switch" in testbed.daemons:
        environment = following_rdma(environment)
    with ExitStack() as stack:
        ranks = []
        for host in job.all_hosts:
            child = testbed.popen(
                host,
                VERBS_REPLAYER if rdma else REPLAYER,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
            )
            stack.enter_context(child)
            stack.callback(child.kill)
            ranks.append(Replaying(host, child, testbed.guests.get(host, 0.0)))
            ranks[-1].say(describe_rank(job, host, port, checked, ipv6) | {"verbs": rdma})
        yield ranks


def _environment(job: JobSpec) -> dict[str, str]:
    """Whatever job this process is part of, cross traffic is part of none."""
    named = {NAME_VARIABLE: job.name, WEIGHT_VARIABLE: str(job.weight)}
    return os.environ | named | {IGNORE_VARIABLE: "1" if job.cross else ""}


def describe_rank(job: JobSpec, host: str, port: int, checked: bool, ipv6: bool) -> Rank:
    def exchange(size: int) -> list[Step]:
        return [
            (
                {send.dst: send.size for send in step if send.src == host},
                {send.src: send.size for send in step if send.dst == host},
            )
            for step in job.exchange(size)
            if size
        ]

    def addresses(peer: str) -> list[str]:
        return [(address6_of if ipv6 else address_of)(peer, nic) for nic in job.nics]

    steps, computes = exchange(job.size), host in job.hosts
    return {
        "host": host,
        "port": port,
        "sockets": job.sockets,
        "receivers": {peer: addresses(peer) for sends, _ in steps for peer in sends},
        "senders": len({peer for _, receives in steps for peer in receives}) * len(job.nics),
        "buckets": [(b.ready_s if computes else 0.0, exchange(b.size)) for b in job.schedule()],
        "jitter": job.jitter,
        "sequential": job.steps is not None,
        "spread": job.spread,
        "imbalance": job.imbalance,
        "hosts": job.hosts,
        "job": job.name,
        "iterations": job.iterations,
        "checked": checked,
    }
