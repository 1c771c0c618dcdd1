"""Runs jobs that check every byte through seeded faults on the testbed. It needs root."""

import argparse
import asyncio
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from asking import start_command

from ccp_agent.shaping import RELAY_PORT
from mlcc.client import fetch
from mlcc.model import UserError
from mlcc.rpc import switch_pb2
from mlcc_lab.testbed import CORE, FIRST_PORT, SWITCH, Testbed, owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, Network

SHAPE = {"pattern": "ring", "compute": "130ms", "size": "12MB", "sockets": 2, "jitter": 0.01}
LAYOUTS: dict[str, tuple[dict[str, object], list[list[str]]]] = {
    "nic": ({"hosts": 2}, [["h1", "h2"], ["h1", "h2"]]),
    "uplink": ({"hosts": 4, "racks": 2, "uplink": "1Gbit"}, [["h1", "h3"], ["h2", "h4"]]),
}
"""A network and the two jobs' hosts, by where they meet."""

MAX_EXTRA_S = 1.0
MAX_SWITCH_EXTRA_S = 0.25
"""What an iteration may take beyond Cubic's slowest: in any fault, and if the switch is killed."""

MAX_RECOVERY_S = 10.0
"""Jobs are timed without steering before they get it back, which takes some iterations."""
GIVE_UP_S = 60.0

Fault = Callable[[Testbed, str], AbstractContextManager[object]]
"""It lasts for the block, and is repaired at its end. It is given a host to pick on."""


@dataclass
class Outcomes:
    recoveries_s: list[float] = field(default_factory=list)
    extras_s: list[float] = field(default_factory=list)


def job_on(name: str, hosts: list[str]) -> JobSpec:
    return JobSpec.model_validate({"name": name, "hosts": hosts, **SHAPE})


@contextmanager
def playing(
    testbed: Testbed, jobs: list[JobSpec], port: int
) -> Iterator[list[tuple[float, float]]]:
    """The jobs run during the block. The list then gets each iteration's end and length."""
    stop, iterations, reported_at = threading.Event(), list[tuple[float, float]](), [0.0]

    def note(done: float) -> None:
        reported_at[0] = time.monotonic()

    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            replay, testbed, jobs, 10**9, note, stop=stop, checked=True, first_port=port
        )
        try:
            yield iterations
        finally:
            stop.set()
        times = run.result()[0]
    zero = reported_at[0] - max(job.marks_s[-1] for job in times)
    for job in times:
        iterations += zip((zero + mark for mark in job.marks_s[1:]), job.iterations_s, strict=True)


@contextmanager
def killed(testbed: Testbed, *names: str) -> Iterator[None]:
    for name in names:
        daemon = testbed.daemons.pop(name)
        daemon.kill()
        daemon.wait()
    yield
    if hosts := [name for name in names if name != "switch"]:
        testbed.start_agents(hosts)
    if "switch" in names:
        testbed.start_switch()


@contextmanager
def frozen(testbed: Testbed, name: str) -> Iterator[None]:
    testbed.daemons[name].send_signal(signal.SIGSTOP)
    yield
    testbed.daemons[name].send_signal(signal.SIGCONT)


@contextmanager
def cut_off(testbed: Testbed, host: str) -> Iterator[None]:
    def qdisc(verb: str, *kind: str) -> None:
        for node, device in [(host, "ctl0"), (CORE, f"to-{host}")]:
            tc = ["tc", "-n", testbed.namespace(node), "qdisc"]
            subprocess.run([*tc, verb, "dev", device, "root", *kind], check=True)

    qdisc("add", "pfifo", "limit", "0")
    yield
    qdisc("del")


@contextmanager
def losing_claims(testbed: Testbed, host: str, percent: int) -> Iterator[None]:
    def nft(script: str) -> None:
        assert testbed.popen(host, ["nft", script]).wait() == 0

    chance = f"numgen random mod 100 <= {percent - 1}"
    nft(
        "add table inet claims; add chain inet claims c { type filter hook input priority 0; }; "
        f"add rule inet claims c udp dport {RELAY_PORT} {chance} drop"
    )
    yield
    nft("delete table inet claims")


def visited(testbed: Testbed, host: str) -> AbstractContextManager[object]:
    hosts = testbed.hosts
    return playing(testbed, [job_on("visitor", [hosts[0], hosts[-1]])], FIRST_PORT + 100)


@contextmanager
def misinformed(testbed: Testbed, host: str) -> Iterator[None]:
    """Every rate in the topology is a tenth of the truth, or for every other host ten times it."""
    path = testbed.folder / "topology.toml"
    truth = path.read_text()
    path.write_text(truth.replace('bit"', 'e-1bit"' if int(host[1:]) % 2 else 'e1bit"'))
    yield
    path.write_text(truth)


@contextmanager
def unable_to_write(testbed: Testbed, host: str) -> Iterator[None]:
    """No daemon can write a byte to any file, and the operator gives an order to be saved."""
    unlimited = resource.RLIM_INFINITY
    for daemon in testbed.daemons.values():
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (0, unlimited))
    assert b"cannot write" in order(testbed, "pause")  # one that changes nothing is not written
    order(testbed, "resume")
    yield
    for daemon in testbed.daemons.values():
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


@contextmanager
def injected(testbed: Testbed, fault: str, text: str = "") -> Iterator[None]:
    """faults/sitecustomize.py looks for these files."""
    (path := testbed.folder / fault).write_text(text)
    yield
    path.unlink()


@contextmanager
def misplanned(testbed: Testbed, host: str) -> Iterator[None]:
    """Steady jobs need no planning, so one is given a slightly different weight meanwhile."""

    def failures() -> int:
        return testbed.log("switch").count("planning failed")

    before, deadline = failures(), time.monotonic() + GIVE_UP_S
    with injected(testbed, "planner"):
        order(testbed, "weight", "a", "1.001")
        while failures() == before:  # jobs that are being timed without steering are planned later
            assert time.monotonic() < deadline, "the broken planner was never called"
            time.sleep(0.02)
        yield
        order(testbed, "weight", "a", "1")


def order(testbed: Testbed, *words: str) -> bytes:
    return start_command(testbed, *words, stderr=subprocess.STDOUT).communicate()[0]


FAULTS: dict[str, Fault] = {
    "kill the switch": lambda testbed, host: killed(testbed, "switch"),
    "freeze the switch": lambda testbed, host: frozen(testbed, "switch"),
    "kill an agent": killed,
    "freeze an agent": frozen,
    "cut the control network": cut_off,
    "block a relay": lambda testbed, host: losing_claims(testbed, host, 100),
    "lose half of a relay's claims": lambda testbed, host: losing_claims(testbed, host, 50),
    "restart everything": lambda testbed, host: killed(testbed, "switch", *testbed.hosts),
    "start and kill a job": visited,
    "make every rate wrong": misinformed,
    "fill the disk": unable_to_write,
    "step the clock": lambda bed, host: injected(bed, "clock", f"{86400 * (-1) ** int(host[1:])}"),
    "break the planner": misplanned,
}


async def until_scheduled() -> None:
    """Until both jobs are learned, and take turns on both of their hosts."""
    deadline = time.monotonic() + GIVE_UP_S
    while time.monotonic() < deadline:
        await asyncio.sleep(0.02)
        with suppress(UserError):
            status = await fetch([SWITCH])
            steered = [
                t
                for job in status.jobs
                for t in job.transfers
                if job.name != "visitor" and not job.reason and t.volume
                if job.steering == switch_pb2.Plan.TURNS
            ]
            if len(steered) == 4 and not any(host.fallback for host in status.hosts):
                return


def watch() -> None:
    """Runs where the switch can be reached. It answers each line once scheduling is back."""
    with asyncio.Runner() as runner:
        while sys.stdin.readline():
            runner.run(until_scheduled())
            print(flush=True)


def recovery_s(watcher: "subprocess.Popen[bytes]") -> float:
    assert watcher.stdin and watcher.stdout
    start = time.monotonic()
    watcher.stdin.write(b"\n")
    watcher.stdout.readline()
    return time.monotonic() - start


def worst_under_cubic(network: Network, jobs: list[JobSpec], seconds: float) -> tuple[float, float]:
    """The slowest iteration of the two jobs, and that beside the visitor."""
    with owned_testbed() as testbed:
        testbed.build(network, "cubic")
        with playing(testbed, jobs, FIRST_PORT) as iterations:
            time.sleep(seconds / 2)
            visited_at = time.monotonic()
            with visited(testbed, "h1"):
                time.sleep(seconds / 2)
    return max(s for end, s in iterations if end < visited_at), max(s for _, s in iterations)


def run(layout: str, names: list[str], rng: random.Random, outcomes: dict[str, Outcomes]) -> bool:
    """Returns whether the daemons logged no error but those that were injected."""
    keys, places = LAYOUTS[layout]
    network = Network.model_validate({"link": "1Gbit", **keys})
    jobs = [job_on(name, hosts) for name, hosts in zip("ab", places, strict=True)]
    cubic_s, visited_cubic_s = worst_under_cubic(network, jobs, min(len(names) / 2 + 2, 20))
    windows, logs = [], []
    with owned_testbed() as testbed:
        os.environ["MLCC_FAULTS"] = str(testbed.folder)
        testbed.build(network, "mlcc")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        watcher = testbed.popen(CORE, [sys.executable, __file__, "--watch"], **pipes)
        with watcher, playing(testbed, jobs, FIRST_PORT) as iterations:
            recovery_s(watcher)
            for number, name in enumerate(names, start=1):
                time.sleep(rng.uniform(0, 0.3))
                logs += [testbed.log(daemon) for daemon in testbed.daemons]  # a restart clears it
                start = time.monotonic()
                with FAULTS[name](testbed, rng.choice(testbed.hosts)):
                    time.sleep(length_s := rng.uniform(0.1, 3))
                outcomes[name].recoveries_s.append(back_s := recovery_s(watcher))
                windows.append((name, start, time.monotonic()))
                line = f"{layout} {number}: {name} for {length_s:.1f} s; back after {back_s:.2f} s"
                print(line, file=sys.stderr)
                if back_s > MAX_RECOVERY_S / 2:
                    print(*testbed.log("switch").splitlines()[-12:], sep="\n", file=sys.stderr)
            time.sleep(0.5)
        logs += [testbed.log(daemon) for daemon in testbed.daemons]
    for name, start, end in windows:
        worst_s = max((s for at, s in iterations if start < at and at - s < end), default=GIVE_UP_S)
        outcomes[name].extras_s.append(
            worst_s - (visited_cubic_s if FAULTS[name] is visited else cubic_s)
        )
    print(f"On the {layout}, all bytes of {len(iterations)} iterations were right.", end=" ")
    print(f"Cubic's slowest took {cubic_s:.2f} s.")
    crashed = [
        log for log in logs if log.count("Traceback") > log.count("\nsitecustomize.Injected")
    ]
    print(*crashed[-1:], end="", file=sys.stderr)
    return not crashed


def main(faults: int, seed: int, layouts: list[str], max_recovery_s: float) -> bool:
    paths = [str(Path(__file__).with_name("faults")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    rng, names = random.Random(seed), list[str]()
    while len(names) < faults:
        names += rng.sample(list(FAULTS), len(FAULTS))
    outcomes: dict[str, Outcomes] = defaultdict(Outcomes)
    parts = [names[i : faults : len(layouts)] for i in range(len(layouts))]
    clean = [run(layout, part, rng, outcomes) for layout, part in zip(layouts, parts, strict=True)]

    print("\n| Fault | Times | Slowest iteration, beyond Cubic's, s | ", end="")
    print("Slowest return to steering, s |\n|---|---|---|---|")
    for name in filter(outcomes.__contains__, FAULTS):
        own = outcomes[name]
        figures = f"{len(own.extras_s)} | {max(own.extras_s):.2f} | {max(own.recoveries_s):.2f}"
        print(f"| {name.capitalize()} | {figures} |")
    return all(clean) and all(
        max(own.recoveries_s) < min(max_recovery_s, GIVE_UP_S)
        and max(own.extras_s) <= (MAX_SWITCH_EXTRA_S if name == "kill the switch" else MAX_EXTRA_S)
        for name, own in outcomes.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--layouts", nargs="+", choices=list(LAYOUTS), default=list(LAYOUTS))
    parser.add_argument("--max-recovery", type=float, default=MAX_RECOVERY_S, metavar="SECONDS")
    parser.add_argument("--watch", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.watch:
        watch()
    elif not main(args.faults, args.seed, args.layouts, args.max_recovery):
        sys.exit("FAILED")
