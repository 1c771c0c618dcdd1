"""The switch under thousands of mock agents, which speak the real protocol over TLS."""

import argparse
import gc
import resource
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import tomli_w
from load.agents import Cluster, Group
from load.jobs import LINK, LONG_BURSTS, SHORT_BURSTS, Job, Shape

from mlcc.rpc import CERTIFICATE, KEY
from mlcc_lab.results import describe_commit, watch_steal

RACK, WIDEST = 20, 1024
ARRIVALS_PER_HOST_S = 2e-4
"""So a job lasts 1,000 s, which is far less than real ones do."""

MLCC = [sys.executable, "-m", "mlcc"]


def agent_tls(folder: Path) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The switch checks each agent. Checking it in turn would take a core that is the switch's.
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.load_cert_chain(folder / CERTIFICATE, folder / KEY)
    tls.set_ecdh_curve("prime256v1")  # which costs the switch what a real agent does
    tls.set_alpn_protocols(["h2"])
    return tls


class Run:
    def __init__(self, folder: Path, hosts: int) -> None:
        self.folder, self.names = folder, [f"h{i}" for i in range(hosts)]
        command = [*MLCC, "certs", str(folder), *self.names]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        tls = {name: agent_tls(folder / "hosts" / name) for name in self.names}
        racks = [
            {
                "name": f"r{i}",
                "uplink": f"{LINK * 8 * RACK / 2:f}bit",
                "hosts": self.names[i:][:RACK],
            }
            for i in range(0, hosts, RACK)
        ]
        (folder / "topology.toml").write_text(tomli_w.dumps({"rack": racks}))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.cluster = Cluster(probe.getsockname()[1], tls)
        self.start_switch()

    def start_switch(self) -> None:
        flags = [f"--listen=127.0.0.1:{self.cluster.port}", f"--tls={self.folder}/switch"]
        flags += [f"--topology={self.folder}/topology.toml", f"--state={self.folder}"]
        flags += ["--advice=127.0.0.1:0"]
        with (self.folder / "log").open("w") as log:
            self.switch = psutil.Popen([*MLCC, "switch", *flags], stderr=log)
        while "listening on" not in (self.folder / "log").read_text():
            assert self.switch.poll() is None, (self.folder / "log").read_text()
            self.cluster.loop.run(0.02)

    def fill(self, hosts: int, width: int, shape: Shape) -> None:
        for i in range(0, hosts, width):
            self.cluster.add_group(self.names[i : i + width], shape, 2, hosts / 500)

    def await_turns(self, most_s: float, share: float = 1.0) -> float:
        cluster, start = self.cluster, time.monotonic()
        pairs = sum(len(group.jobs) > 1 for group in cluster.groups)
        cluster.loop.run(most_s, lambda: len(cluster.steered) >= share * pairs)
        return time.monotonic() - start

    def measure(self, seconds: float) -> tuple[float, float]:
        """Returns the switch's share of a core and its bytes, and prints how the generator did."""
        cluster, own = self.cluster, psutil.Process()
        cluster.counts.clear()
        cluster.times_s.clear()
        cluster.loop.lateness_s.clear()
        logged = len((self.folder / "log").read_text())
        before = [sum(process.cpu_times()[:2]) for process in (self.switch, own)]
        cluster.loop.run(seconds)
        after = [sum(process.cpu_times()[:2]) for process in (self.switch, own)]
        switch, generator = ((b - a) / seconds for a, b in zip(before, after, strict=True))
        memory, counts = self.switch.memory_info().rss, cluster.counts
        silent = (self.folder / "log").read_text()[logged:].count("is silent")
        say(f"{seconds:.0f} s: {counts['messages'] / seconds:.0f} messages a second")
        say(f"lapsed leases: {counts['lapses']} at agents, {silent} at the switch")
        say(f"wrong plans: {counts['wrong']}; plans checked: {counts['plans']}")
        say(f"switch: {switch:.1%} of a core, {memory / 1e6:.0f} MB")
        say(f"generator: {generator:.1%} of a core; late by {spread(cluster.loop.lateness_s)}")
        for name, times_s in sorted(cluster.times_s.items()):
            say(f"{name}: {spread(times_s)}")
        return switch, memory


@contextmanager
def running(hosts: int) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder), hosts)
        try:
            yield run
        finally:
            run.switch.kill()
            run.switch.wait()
            for stream in list(run.cluster.loop.streams.values()):
                stream.close()
            log = (run.folder / "log").read_text()
            say(f"the log has {log.count(chr(10))} lines, and {log.count('Traceback')} failures")
            gc.collect()


def say(line: str) -> None:
    print(f"  {line}", flush=True)


def spread(times_s: list[float]) -> str:
    middle, tail = np.percentile(times_s, [50, 99]) * 1000
    return f"median {middle:.1f} ms, p99 {tail:.1f} ms, of {len(times_s)}"


def replace_jobs(cluster: Cluster, every_s: float, until: float) -> None:
    def arrive(group: Group) -> None:
        group.arrive(Job(SHORT_BURSTS, time.monotonic()))

    if (now := time.monotonic()) < until:
        cluster.loop.at(now + every_s, partial(replace_jobs, cluster, every_s, until))
        if (group := cluster.rng.choice(cluster.groups)) in cluster.steered and not group.collides:
            group.leave()
            cluster.loop.at(now + 3, partial(arrive, group))


def plans(args: argparse.Namespace) -> None:
    figures = []
    for hosts, seconds in (args.hosts // 10, args.seconds / 5), (args.hosts, args.seconds):
        print(f"{hosts} agents, {hosts // 5} rings of 10 that take turns in pairs")
        with running(hosts) as run:
            run.fill(hosts, 10, SHORT_BURSTS)
            say(f"all take turns {run.await_turns(120):.1f} s after the first agent starts")
            run.cluster.loop.run(10)
            replace_jobs(run.cluster, 1 / ARRIVALS_PER_HOST_S / hosts, time.monotonic() + seconds)
            figures.append(run.measure(seconds))
            run.cluster.loop.run(10)
            run.cluster.times_s.clear()
            run.switch.kill()
            run.switch.wait()
            start = time.monotonic()
            run.start_switch()
            run.await_turns(120, 0.99)
            say(f"99% take turns {time.monotonic() - start:.1f} s after the switch is killed")
            run.await_turns(120)
            steered = f"{len(run.cluster.steered)} of {len(run.cluster.groups)} groups take turns"
            say(f"{steered} {time.monotonic() - start:.1f} s after the switch is killed")
            say(f"its first answers: {spread(run.cluster.times_s['first answer'])}")
    (small_cpu, small_memory), (cpu, memory) = figures
    print(f"Tenfold hosts: CPU {cpu / small_cpu:.1f}-fold, memory {memory / small_memory:.1f}-fold")


def wide(args: argparse.Namespace) -> None:
    with running((hosts := 100) + WIDEST) as run:
        run.fill(hosts, 4, LONG_BURSTS)
        ring = run.cluster.add_group(run.names[hosts:][256:], LONG_BURSTS, 0, 5)
        mesh = run.cluster.add_group(run.names[hosts:][:256], LONG_BURSTS, 0, 5)
        run.cluster.loop.run(20)
        print(f"{hosts} agents whose jobs take turns, beside {WIDEST} idle ones")
        run.measure(seconds := args.seconds / 5)
        print("The same, as an all-to-all job comes to 256 of those")
        mesh.arrive(Job(LONG_BURSTS, time.monotonic(), is_mesh=True))
        run.measure(seconds)
        mesh.leave()
        print(f"The same, as a ring comes to all {WIDEST}")
        ring.take_hosts(mesh)
        ring.arrive(Job(LONG_BURSTS, time.monotonic()))
        run.measure(seconds)
        say(f"{4 * len(run.cluster.steered)} hosts' jobs take turns")


def main() -> None:
    cases = {case.__name__: case for case in (plans, wide)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases, nargs="+", default=cases)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=300)
    args, stolen = parser.parse_args(), watch_steal()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.disable()  # a pause of the generator is not the switch's
    for name in args.only:
        cases[name](args)
    stolen("the benchmark")
    print(f"Measured on `{describe_commit()}`.")


if __name__ == "__main__":
    main()
