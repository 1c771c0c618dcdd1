"""Claims that are lost, late or sent over the jobs' own links, and a job that is only watched.

Each row compares MLCC with the host's own TCP in alternating runs. It needs root.
"""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from statistics import fmean

from parts import run_parts

from ccp_agent.shaping import RELAY_PORT
from mlcc_lab.testbed import Testbed, owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, Network, find_scenario, load_scenario

REPEATS, WARM_UP_S, RUN_S = int(os.environ.get("REPEATS", 3)), 10.0, 18.0

SHARDED = load_scenario(find_scenario("sharded-uplink"))

Fault = Callable[[Testbed], object]


def period_s(
    network: Network, jobs: list[JobSpec], algorithm: str, fault: Fault | None = None
) -> float:
    warm_up_s, run_s = (WARM_UP_S, RUN_S) if algorithm == "mlcc" or jobs[1:] else (1.0, 6.0)
    with owned_testbed() as testbed:
        testbed.build(network, algorithm)
        if fault and algorithm == "mlcc":
            fault(testbed)
        threading.Timer(run_s, (stop := threading.Event()).set).start()
        times, _ = replay(testbed, jobs, 10**6, stop=stop)
    late = [[at for at in job.marks_s if at >= job.marks_s[0] + warm_up_s] for job in times]
    return fmean((marks[-1] - marks[0]) / (len(marks) - 1) for marks in late)


def compare(
    title: str, network: Network, jobs: list[JobSpec], *faults: tuple[str, Fault]
) -> Iterator[str]:
    alone_s, ways = period_s(network, jobs[:1], "cubic"), [("", None), *(faults or [(title, None)])]
    runs: dict[str, list[float]] = {name: [] for name, _ in ways}
    for repeat in range(REPEATS):
        for name, fault in ways[:: -1 if repeat % 2 else 1]:
            runs[name].append(period_s(network, jobs, "mlcc" if name else "cubic", fault) / alone_s)
    cubic = fmean(runs.pop(""))
    for name, own in runs.items():
        yield f"| {name} | {cubic:.3f} | {fmean(own):.3f} ({min(own):.3f} to {max(own):.3f}) |"


def drop(percent: int) -> Fault:
    def fault(testbed: Testbed) -> None:
        rules = f"""add table inet claims
            add chain inet claims loss {{ type filter hook input priority 0; }}
            add rule inet claims loss udp dport {RELAY_PORT} numgen random mod 101 <= {percent} drop
        """
        for host in testbed.hosts:
            testbed.popen(host, ["nft", "--file", "-"], stdin=subprocess.PIPE).communicate(
                rules.encode()
            )

    return fault


def freeze_an_agent(testbed: Testbed) -> None:
    """With its relay, once the jobs take turns."""
    threading.Timer(WARM_UP_S, testbed.daemons["h1"].send_signal, [signal.SIGSTOP]).start()


def lost() -> Iterator[str]:
    faults = (
        ("10% are lost", drop(10)),
        ("All are lost", drop(100)),
        ("A relay freezes", freeze_an_agent),
    )
    yield from compare("", SHARDED.network, SHARDED.jobs, *faults)


def own_links() -> Iterator[str]:
    network = SHARDED.network.model_copy(update={"shared_control": True})
    yield from compare("They cross the jobs' own links", network, SHARDED.jobs)


def wide() -> Iterator[str]:
    network = SHARDED.network.model_copy(update={"uplink": 2 * SHARDED.network.link})
    yield from compare("The uplink is wide enough for both", network, SHARDED.jobs)


def fast() -> Iterator[str]:
    rate = 5 * SHARDED.network.link
    network = SHARDED.network.model_copy(update={"link": rate, "uplink": rate})
    steps = [["12ms", "7.5MB", 12], ["24ms", "15MB", 12], ["50ms"]]
    shape = {"pattern": "ring", "steps": steps, "sockets": 3, "jitter": 0.01}
    jobs = [
        JobSpec.model_validate({"name": j.name, "hosts": j.hosts, **shape}) for j in SHARDED.jobs
    ]
    yield from compare("At 5 Gbit/s, with five times the bytes", network, jobs)


if __name__ == "__main__":
    print("| Claims of `sharded-uplink` | Cubic | MLCC, and its range |\n|---|---|---|")
    run_parts(__doc__, lost, own_links, wide, fast)
