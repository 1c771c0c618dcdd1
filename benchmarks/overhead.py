"""What it costs to watch a job that is not steered. It needs root and iperf3.

The flows run the kernel's Cubic, with agents and a switch or with none.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import iperf
import psutil

from mlcc_lab.results import describe_commit, watch_steal
from mlcc_lab.testbed import owned_testbed
from mlcc_workloads.scenarios import Network

PAIRS = int(os.environ.get("PAIRS", 20))
"""Single runs on an unshaped link differ by 30%, so it takes the median ratio of many pairs."""
CPU_PAIRS, CPU_S = 3, 4
IDLE_S = 20


def throughput(flows: int, algorithm: str) -> float:
    with iperf.serving(algorithm, None) as testbed:
        client = iperf.start(testbed, 2, f"--parallel={flows}", "--affinity=0,1")
        return sum(iperf.gbit_per_s(client))


def cores(algorithm: str) -> float:
    """Of the whole machine: both ends, the router between them, the agents and the switch."""
    with iperf.serving(algorithm, "2Gbit") as testbed:
        client = iperf.start(testbed, CPU_S + 1)
        time.sleep(1.5)
        start, idle_s = time.monotonic(), psutil.cpu_times().idle
        time.sleep(CPU_S)
        idle_cores = (psutil.cpu_times().idle - idle_s) / (time.monotonic() - start)
        client.communicate()
    return (psutil.cpu_count() or 1) - idle_cores


def compare(title: str, count: int, measure: Callable[[str], float]) -> None:
    orders = [("cubic", "mlcc"), ("mlcc", "cubic")]
    pairs = [{name: measure(name) for name in orders[i % 2]} for i in range(count)]
    figures = [median(pair[name] for pair in pairs) for name in orders[0]]
    figures.append(median(pair["mlcc"] / pair["cubic"] for pair in pairs))
    print(f"| {title} | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |", flush=True)


def idle() -> None:
    with owned_testbed() as testbed:
        testbed.build(Network.model_validate({"hosts": 2, "link": "1Gbit"}), "mlcc")
        agent = psutil.Process(testbed.daemons["h1"].pid)
        agent.cpu_percent()
        time.sleep(IDLE_S)
        print(
            f"Idle agent: {agent.cpu_percent()}% of a core, {agent.memory_info().rss / 1e6:.0f} MB"
        )


def main() -> None:
    stolen = watch_steal()
    print("| Case | Cubic | MLCC | Ratio |\n|---|---|---|---|")
    compare("Unshaped, 1 flow, Gbit/s", PAIRS, partial(throughput, 1))
    compare("Unshaped, 64 flows, Gbit/s", PAIRS // 2, partial(throughput, 64))
    compare("At 2 Gbit/s, cores", CPU_PAIRS, cores)
    idle()
    print(f"Measured on `{describe_commit()}`.")
    stolen("the benchmark")


if __name__ == "__main__":
    main()
