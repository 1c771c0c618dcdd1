"""Runs jobs on a testbed, and stages faults around them. Each rack's last host is spare."""

import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from mlcc.model import NAME_VARIABLE
from mlcc_lab.testbed import ENDLESS, FIRST_PORT, NAMESPACES, Testbed, address_of, replay, set_rate
from mlcc_workloads.replay import REPLAYER
from mlcc_workloads.scenarios import JobSpec, Network

CAUSES = ["neighbour", "other-traffic", "loss", "slow-link", "straggler", "hang"]
QUIET: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Place(NamedTuple):
    """What a right finding names."""

    culprit: str
    """A job, a program or a host; empty for a cable."""
    cables: Sequence[str] = ()
    detail: str = ""


class Stage:
    def __init__(self, testbed: Testbed, network: Network) -> None:
        self.testbed, self.network = testbed, network
        self._racks = {h: rack for rack, own in network.hosts_by_rack().items() for h in own}
        self._ports = iter(range(FIRST_PORT, 30000))
        os.environ["MLCC_PACING"] = str(testbed.folder)
        paths = [str(Path(__file__).with_name("pacing")), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        REPLAYER[1:-1] = ["-P"]  # so that it loads sitecustomize.py

    def spare(self, host: str) -> str:
        return self.network.hosts_by_rack()[self._racks[host]][-1]

    @contextmanager
    def running(self, job: JobSpec) -> Iterator[list[float]]:
        """The list gets the time at which each iteration ends."""
        ends, stop = list[float](), threading.Event()

        def note(done: float) -> None:
            ends.extend([time.monotonic()] * (round(done * ENDLESS) - len(ends)))

        with ThreadPoolExecutor() as pool:
            options: dict[str, Any] = {"stop": stop, "first_port": next(self._ports)}
            player = pool.submit(replay, self.testbed, [job], ENDLESS, note, **options)
            try:
                while not (ends or player.done()):
                    time.sleep(0.05)
                yield ends
            finally:
                stop.set()
            player.result()

    @contextmanager
    def fault(self, cause: str, job: JobSpec, rng: random.Random) -> Iterator[Place]:
        host = rng.choice(job.hosts)
        far = rng.choice([h for h in job.hosts if self._racks[h] != self._racks[host]])
        cable = rng.choice([f"host/{host}", f"rack/{self._racks[host]}"])
        ends = [host if cable.startswith("host/") else self.spare(host), self.spare(far)]
        way = [f"host/{ends[0]}", *(f"rack/{self._racks[end]}" for end in ends)]
        with ExitStack() as stack:
            if cause == "neighbour":
                seconds = rng.uniform(0.15, 0.4)
                size = f"{seconds * self.network.link:.0f}B"
                keys = {"pattern": "ring", "compute": f"{seconds / 3}s", "size": size, "sockets": 4}
                rival = JobSpec.model_validate({"name": "neighbour", "hosts": ends, **keys})
                stack.enter_context(self.running(rival))
                yield Place("neighbour", way, cable)
            elif cause == "other-traffic":
                stack.enter_context(self.transfer(*ends, is_download=rng.random() < 0.5))
                yield Place("iperf3", way, cable)
            elif cause == "loss":
                stack.enter_context(self.loss(cable, share := rng.uniform(0.03, 0.08)))
                yield Place("", [cable], f"{share:.3f}")
            elif cause == "slow-link":
                stack.enter_context(self.slow_link(cable, share := rng.uniform(0.1, 0.35)))
                yield Place("", [cable], f"{share:.2f}")
            elif cause == "straggler":
                stack.enter_context(self.paced(job, [host], factor := rng.uniform(1.35, 2.2)))
                yield Place(host, detail=f"{factor:.2f}")
            else:
                is_stop = rng.random() < 0.3
                held = self.stopped(job, host) if is_stop else self.paced(job, [host], math.inf)
                stack.enter_context(held)
                yield Place(host, detail="stopped" if is_stop else "waits")

    @contextmanager
    def transfer(
        self, client: str, server: str, *, is_download: bool, job: str = ""
    ) -> Iterator[None]:
        port = f"-p{next(self._ports)}"
        command = ["iperf3", port, "-c", address_of(server), "-t0", "-P4", *["-R"] * is_download]
        with ExitStack() as stack:
            for host, words, name in (server, ["iperf3", port, "-s"], ""), (client, command, job):
                environment = os.environ | {NAME_VARIABLE: name}
                child = stack.enter_context(
                    self.testbed.popen(host, words, env=environment, **QUIET)
                )
                stack.callback(child.kill)
                time.sleep(0.3)
            yield

    @contextmanager
    def loss(self, cable: str, share: float) -> Iterator[None]:
        node, device = self._ends(cable)[1]
        rules = (
            "add table inet lossy; add chain inet lossy c { type filter hook forward priority 0; }"
        )
        for side in ("iifname", "oifname"):
            chance = f"numgen random mod 10000 < {round(share * 1e4)}"
            rules += f'; add rule inet lossy c {side} "{device}" {chance} drop'
        nft = ["ip", "netns", "exec", node, "nft"]
        subprocess.run([*nft, rules], check=True)
        yield
        subprocess.run([*nft, "delete table inet lossy"], check=True)

    @contextmanager
    def slow_link(self, cable: str, share: float) -> Iterator[None]:
        rate = self.network.link if cable.startswith("host/") else self.network.uplink
        assert rate
        set_rate(self._ends(cable), rate * share)
        yield
        set_rate(self._ends(cable), rate)

    @contextmanager
    def paced(self, job: JobSpec, hosts: Sequence[str], factor: float) -> Iterator[None]:
        orders = [self.testbed.folder / f"{job.name}.{self._inode(host)}" for host in hosts]
        for order in orders:
            order.write_text(str(factor))
        try:
            yield
        finally:
            for order in orders:
                order.unlink()

    @contextmanager
    def paused(self, job: JobSpec) -> Iterator[None]:
        pause, step = (self.testbed.folder / f"{job.name}.{name}" for name in ("pause", "step"))
        step.unlink(missing_ok=True)
        pause.touch()
        try:
            yield
        finally:
            pause.unlink()

    @contextmanager
    def stopped(self, job: JobSpec, host: str) -> Iterator[None]:
        ranks = [
            child
            for child in psutil.Process().children(recursive=True)
            if child.status() != psutil.STATUS_ZOMBIE
            and Path(f"/proc/{child.pid}/ns/net").stat().st_ino == self._inode(host)
            and child.environ().get(NAME_VARIABLE) == job.name
        ]
        for rank in ranks:
            rank.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for rank in ranks:
                rank.send_signal(signal.SIGCONT)

    @contextmanager
    def recording(self, path: Path) -> Iterator[None]:
        """What the switch has for evidence and what it says, twice a second."""
        command = [sys.executable, str(Path(__file__).with_name("recorder.py"))]
        with path.open("w") as file, self.testbed.popen("core", command, stdout=file) as child:
            try:
                yield
            finally:
                child.kill()

    def _inode(self, host: str) -> int:
        return (NAMESPACES / self.testbed.namespace(host)).stat().st_ino

    def _ends(self, cable: str) -> list[tuple[str, str]]:
        """Each is a namespace and a device. The rack's comes last."""
        kind, name = cable.split("/")
        if kind == "host":
            ends = [(name, "eth0"), (self._racks[name], f"to-{name}")]
        else:
            ends = [("core", f"to-{name}"), (name, "uplink")]
        return [(self.testbed.namespace(node), device) for node, device in ends]
