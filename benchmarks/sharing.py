"""Real jobs under three switches while one of them, or etcd, is lost; and an agent's CPU.

It needs root.
"""

import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil
from parts import run_parts

from mlcc_lab.results import watch_steal
from mlcc_lab.testbed import Testbed, owned_testbed
from mlcc_workloads.scenarios import JobSpec, Network

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import pairs
import shared
from rig import kill
from watching import playing, status

SETTLE_S, WATCH_S = 8.0, 10.0


def faults() -> Iterator[str]:
    for is_split in (False, True):
        with shared.three_switches(is_split) as testbed:
            shared.start_pair(testbed)
            for fault in ("its switch is killed", "its switch is cut off", "etcd is back"):
                shared.await_turns(testbed)
                time.sleep(SETTLE_S)
                start, took_s = time.monotonic(), _suffer(testbed, fault)
                ends = [[t for t in pairs.iteration_ends(testbed, j) if t > start] for j in "ab"]
                longest_s = max(b - a for own in ends for a, b in pairwise(own))
                where = "across two switches" if is_split else "in one share"
                yield (
                    f"`pair` {where} takes turns {took_s:.1f} s after {fault}; "
                    f"its longest iteration meanwhile took {longest_s:.2f} s"
                )


def _suffer(testbed: Testbed, fault: str) -> float:
    victim = shared.owner(testbed, "h1")
    if "killed" in fault:
        cause, mend = (
            partial(kill, testbed, victim),
            partial(shared.restart, testbed, victim),
        )
    elif "cut" in fault:
        cause = partial(shared.cut_off, testbed, victim)
        mend = partial(shared.cut_off, testbed, victim, mend=True)
    else:
        shared.signal_etcd(testbed, frozen=True)
        time.sleep(WATCH_S)
        cause = mend = partial(shared.signal_etcd, testbed, frozen=False)
    took_s: float = shared.await_new_turns(testbed, cause)
    time.sleep(3)
    mend()
    time.sleep(3)
    return took_s


def sockets() -> Iterator[str]:
    shape = {"pattern": "ring", "hosts": ["h1", "h2"], "sockets": 250, "compute": "700ms"}
    jobs = [JobSpec.model_validate(shape | {"name": n, "size": "40MB"}) for n in "abcd"]
    with owned_testbed() as testbed:
        testbed.build(Network.model_validate({"hosts": 2, "link": "2Gbit"}), "mlcc")
        agent = psutil.Process(testbed.daemons["h1"].pid)
        with playing(testbed, jobs):
            time.sleep(2 * SETTLE_S)
            before = sum(agent.cpu_times()[:2])
            time.sleep(3 * WATCH_S)
            share = (sum(agent.cpu_times()[:2]) - before) / (3 * WATCH_S)
            transfers = [t for job in status(testbed)["jobs"] for t in job["transfers"]]
        count = sum(t["sockets"] for t in transfers if t["source"] == "h1") // 2
        lapses = sum(testbed.log(name).count("is silent") for name in ("h1", "switch"))
    yield f"An agent with {count} sockets each way: {share:.1%} of a core, {lapses} lapsed leases"


if __name__ == "__main__":
    stolen = watch_steal()
    run_parts(__doc__, faults, sockets)
    stolen("the benchmark")
