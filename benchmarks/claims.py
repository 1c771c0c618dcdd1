"""How soon claims arrive, and what they gain when they are lost, or on other links. It needs root.

Each row plays `sharded-uplink` as `mlcc bench --repeats` does, with the same starts for all.
"""

import os
import signal
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles

from parts import run_parts

from ccp_agent.shaping import RELAY_PORT
from mlcc_lab.commands.bench import offset_jobs
from mlcc_lab.results import estimate, playing_order, summarise_run
from mlcc_lab.testbed import ENDLESS, Testbed, owned_testbed, replay
from mlcc_lab.testbed.cleanup import agent_name
from mlcc_workloads.scenarios import JobSpec, Scenario, find_scenario, load_scenario

REPEATS, WARM_UP_S, RUN_S = int(os.environ.get("REPEATS", 5)), 10.0, 16.0

SHARDED = load_scenario(find_scenario("sharded-uplink"))

POSTED_CLAIM, FIRST_CLAIM = struct.Struct("16sQ"), 104
"""A claim and its time, and where number 1 lies in `struct ccp_shared`."""

Fault = Callable[[Testbed], object]


def compare(scenario: Scenario, faults: dict[str, Fault]) -> Iterator[str]:
    with owned_testbed() as testbed:
        testbed.build(scenario.network, "cubic")
        [alone], _ = replay(testbed, scenario.jobs[:1], 8)
    alone_s = {job.name: alone.steady_mean_s for job in scenario.jobs}
    names, starts = ["cubic", *faults], offset_jobs(scenario, REPEATS, seed=0)
    slowdowns: dict[str, list[float]] = {name: [] for name in names}
    for repeat, i in playing_order(len(names), REPEATS):
        with owned_testbed() as testbed:
            testbed.build(scenario.network, "mlcc" if i else "cubic")
            faults.get(names[i], no_fault)(testbed)
            times, _ = replay(testbed, starts[repeat], ENDLESS, duration_s=RUN_S)
        slowdowns[names[i]].append(summarise_run("", times, alone_s, WARM_UP_S).mean_slowdown)
    for name in faults:
        cells = [estimate(slowdowns[column]).text() for column in ("cubic", name)]
        yield f"| {name} | {' | '.join(cells)} |"


def no_fault(testbed: Testbed) -> None:
    pass


def drop(percent: int) -> Fault:
    def fault(testbed: Testbed) -> None:
        chance = f"numgen random mod 100 <= {percent - 1}"
        rules = f"""add table inet claims
            add chain inet claims loss {{ type filter hook input priority 0; }}
            add rule inet claims loss udp dport {RELAY_PORT} {chance} drop
        """
        for host in testbed.hosts:
            nft = testbed.popen(host, ["nft", "--file", "-"], stdin=subprocess.PIPE)
            nft.communicate(rules.encode())
            assert nft.returncode == 0

    return fault


def freeze_an_agent(testbed: Testbed) -> None:
    """With its relay, once the jobs take turns."""
    threading.Timer(WARM_UP_S, testbed.daemons["h1"].send_signal, [signal.SIGSTOP]).start()


def on_network(**changes: object) -> Scenario:
    return SHARDED.model_copy(update={"network": SHARDED.network.model_copy(update=changes)})


def lost() -> Iterator[str]:
    faults = {"10% are lost": drop(10), "All are lost": drop(100)}
    return compare(SHARDED, faults | {"A relay freezes": freeze_an_agent})


def own_links() -> Iterator[str]:
    return compare(on_network(shared_control=True), {"They cross the jobs' own links": no_fault})


def wide() -> Iterator[str]:
    scenario = on_network(uplink=2 * SHARDED.network.link)
    return compare(scenario, {"The uplink is wide enough for both": no_fault})


def fast() -> Iterator[str]:
    rate = 5 * SHARDED.network.link
    steps = [["12ms", "7.5MB", 12], ["24ms", "15MB", 12], ["50ms"]]
    shape = {"pattern": "ring", "steps": steps, "sockets": 3, "jitter": 0.01}
    jobs = [
        JobSpec.model_validate({"name": j.name, "hosts": j.hosts, **shape}) for j in SHARDED.jobs
    ]
    scenario = on_network(link=rate, uplink=rate).model_copy(update={"jobs": jobs})
    return compare(scenario, {"At 5 Gbit/s, with five times the bytes": no_fault})


def posted_claims(testbed: Testbed, host: str) -> dict[bytes, int]:
    """When each claim was put on the host's board, which it reads in the agent's memory."""
    process = Path(f"/proc/{testbed.daemons[host].pid}")
    lines = (process / "maps").read_text().splitlines()
    starts = [int(line.split("-")[0], 16) for line in lines if line.endswith("bpf-map")]
    name, seen = agent_name(testbed.name, host).encode(), dict[bytes, int]()
    time.sleep(WARM_UP_S)
    with (process / "mem").open("rb", buffering=0) as memory:
        board = next(at for at in starts if name in os.pread(memory.fileno(), 20, at))
        until = time.monotonic() + RUN_S - WARM_UP_S
        while time.monotonic() < until:
            claims = os.pread(memory.fileno(), 16 * POSTED_CLAIM.size, board + FIRST_CLAIM)
            seen |= {c: at_ns for c, at_ns in POSTED_CLAIM.iter_unpack(claims) if at_ns}
            time.sleep(0.002)
    return seen


def delay() -> Iterator[str]:
    with owned_testbed() as testbed, ThreadPoolExecutor() as pool:
        testbed.build(SHARDED.network, "mlcc")
        boards = [pool.submit(posted_claims, testbed, host) for host in ("h1", "h2")]
        replay(testbed, SHARDED.jobs, ENDLESS, duration_s=RUN_S)
        one, other = (board.result() for board in boards)
    delays_ms = [abs(one[claim] - other[claim]) / 1e6 for claim in one.keys() & other.keys()]
    tenths = quantiles(delays_ms, n=10)
    yield (
        f"\nOf {len(delays_ms)} claims, half reach the rival's board within {tenths[4]:.3f} ms, "
        f"and 90% within {tenths[8]:.3f} ms."
    )


if __name__ == "__main__":
    print("| Claims of `sharded-uplink` | Cubic | MLCC |\n|---|---|---|")
    run_parts(__doc__, lost, own_links, wide, fast, delay)
