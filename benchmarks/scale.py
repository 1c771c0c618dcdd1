"""The switch under thousands of mock agents, which speak the real protocol over TLS.

It fails on a time-out, a lapsed lease, a wrong plan or an error in the switch.
"""

import argparse
import asyncio
import gc
import logging
import resource
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import psutil
import tomli_w
import uvloop
from load.cluster import Cluster
from load.jobs import LINK, RACK

from mlcc.rpc import CERTIFICATE, KEY
from mlcc_lab.results import watch_steal

MLCC = [sys.executable, "-m", "mlcc"]
STARTS_PER_S, PATIENCE_S, SETTLING_S = 500, 120.0, 60.0


def agent_tls(folder: Path) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The switch checks each agent. Checking it in turn would take a core that is the switch's.
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.load_cert_chain(folder / CERTIFICATE, folder / KEY)
    tls.set_ecdh_curve("prime256v1")  # which costs the switch what a real agent does
    tls.set_alpn_protocols(["h2"])
    return tls


async def until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"timed out: not within {PATIENCE_S:.0f} s {what}")
        await asyncio.sleep(0.2)


class Switch:
    def __init__(self, folder: Path, names: list[str]) -> None:
        self.folder = folder
        subprocess.run([*MLCC, "certs", folder, *names], check=True, stdout=subprocess.DEVNULL)
        racks = [
            {"name": f"r{i}", "uplink": f"{LINK * 8:f}bit", "hosts": names[i : i + RACK]}
            for i in range(0, len(names), RACK)
        ]
        (folder / "topology.toml").write_text(tomli_w.dumps({"rack": racks}))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    async def start(self) -> None:
        flags = [
            f"--listen={self.address}",
            f"--tls={self.folder}/switch",
            f"--state={self.folder}",
        ]
        flags += [f"--topology={self.folder}/topology.toml", "--advice=127.0.0.1:0"]
        with (self.folder / "log").open("a") as log:
            starts = self.log.count("advice is on")
            self.process = psutil.Popen([*MLCC, "switch", *flags], stderr=log)
        await until("does the switch start", lambda: self.log.count("advice is on") > starts)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@asynccontextmanager
async def running(hosts: int, busy: int) -> AsyncIterator[tuple[Switch, Cluster]]:
    """The first `busy` hosts have agents and jobs."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    logging.disable()  # the agents'
    cluster, tasks = Cluster(busy), list[asyncio.Task[None]]()
    with tempfile.TemporaryDirectory() as name:
        switch = Switch(folder := Path(name), [f"h{number}" for number in range(hosts)])
        contexts = [agent_tls(folder / "hosts" / agent.name) for agent in cluster.agents]
        await switch.start()
        try:
            cluster.fill(busy)
            gc.freeze()  # a long pause of the mocks would seem to be the switch's
            gc.set_threshold(10_000, 10, 10**6)
            for agent, tls in zip(cluster.agents, contexts, strict=True):
                after_s = cluster.rng.uniform(0, busy / STARTS_PER_S)
                tasks.append(asyncio.create_task(agent.serve(switch.address, tls, after_s)))
            await until("do all agents connect", lambda: all(a.connected for a in cluster.agents))
            yield switch, cluster
        finally:
            switch.kill()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def spread(times_s: list[float]) -> str:
    middle, tail = np.percentile(times_s or [np.nan], [50, 99])
    return f"{middle:.2f} at the median and {tail:.2f} at p99, of {len(times_s):,}"


async def measure(switch: Switch, cluster: Cluster, seconds: float) -> dict[str, str]:
    record, processes, jobs = cluster.record, (switch.process, psutil.Process()), cluster.jobs
    record.counts.clear()
    churn = asyncio.create_task(cluster.replace_jobs())
    for process in processes:
        process.cpu_percent()
    await asyncio.sleep(seconds)
    churn.cancel()
    crossing = [job for job in jobs if job.uplinks]
    steered = [job for job in crossing if job.is_steered]
    hurt = [sum(job.is_hurt for job in own) for own in (crossing, steered)]
    if lapses := record.counts["lapses"]:
        record.wrong.append(f"{lapses} leases have lapsed")
    return {
        "Jobs": f"{len(jobs):,}",
        "Those that cross uplinks, and are steered": f"{len(crossing)}, {len(steered)}",
        "Those of them that send badly when steered": f"{hurt[0]}, {hurt[1]}",
        "Messages a second": f"{record.counts['messages'] / seconds:.0f}",
        "The switch's share of a core": f"{processes[0].cpu_percent():.0f}%",
        "The mocks' share": f"{processes[1].cpu_percent():.0f}%",
        "The switch's memory, MB": f"{switch.process.memory_info().rss / 1e6:,.0f}",
        "Until a new job's host has its plan, s": spread(record.times_s["first plan"]),
        "Until a new job joins others' turns, s": spread(record.times_s["joining turns"]),
    }


async def restart(switch: Switch, cluster: Cluster) -> dict[str, str]:
    """A job counts once it has been steered, even if its trial then fails."""
    waiting = {job for job in cluster.jobs if job.is_steered}
    switch.kill()
    start = time.monotonic()
    await until("do the agents notice", lambda: not any(job.is_steered for job in cluster.jobs))
    await switch.start()

    def all_are_steered() -> bool:
        waiting.difference_update([job for job in waiting if job.is_steered])
        return not waiting

    await until("are all jobs steered again", all_are_steered)
    return {"Until all are steered again after a restart, s": f"{time.monotonic() - start:.0f}"}


def print_rows(rows: dict[str, str]) -> None:
    for title, figure in rows.items():
        print(f"| {title} | {figure} |", flush=True)


async def main(hosts: int, seconds: float) -> None:
    async with running(hosts, hosts) as (switch, cluster):
        await asyncio.sleep(min(SETTLING_S, seconds))
        print(f"| {hosts:,} hosts, for {seconds:.0f} s | |\n|---|---|")
        print_rows(await measure(switch, cluster, seconds))
        print_rows(await restart(switch, cluster))
        faults = cluster.record.wrong + ["the switch has failed"] * ("Traceback" in switch.log)
    if faults:
        raise SystemExit(f"{len(faults)} faults, such as: {'; '.join(faults[:5])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=300)
    args, stolen = parser.parse_args(), watch_steal()
    uvloop.run(main(args.hosts, args.seconds))
    stolen("the benchmark")
