"""What an agent learns from a job's traffic, beside what the job's hook reports. It needs root."""

import sys
import time
from pathlib import Path

from mlcc import hooks
from mlcc_lab.results import watch_steal
from mlcc_lab.testbed import owned_testbed
from mlcc_workloads.scenarios import Network, find_scenario, load_scenario

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from rig import inside
from training import train

ITERATIONS, CALLS = 20, 100


def call_s() -> float:
    """Of a report to a listening agent. Each follows a pause, so that the caches are cold."""
    with owned_testbed() as testbed:
        testbed.build(Network.model_validate({"hosts": 2, "link": "1Gbit"}), "mlcc")
        total_s = 0.0
        with inside(testbed, "h1"):
            for _ in range(CALLS):
                time.sleep(0.02)
                start = time.perf_counter()
                hooks._report(1)
                total_s += time.perf_counter() - start
    return total_s / CALLS


def main() -> None:
    stolen, cost_s = watch_steal(), call_s()
    print("| Framework | Learned volume | Learned period | The hook's share of an iteration |")
    print("|---|---|---|---|")
    for name in ("ddp", "horovod", "byteps"):
        scenario = load_scenario(find_scenario(f"{name}-pair"))
        jobs = [job.model_copy(update={"flags": ["--hook"]}) for job in scenario.jobs]
        times, known = train(scenario.network, jobs, "mlcc", ITERATIONS)
        volume, period = (
            known["a", "traffic", f] / known["a", "hook", f] for f in ("volume", "period")
        )
        print(f"| {name} | {volume:.3f} | {period:.3f} | {cost_s / times[0].steady_mean_s:.3%} |")
    print(f"A report takes {cost_s * 1e6:.0f} µs.")
    stolen("the benchmark")


if __name__ == "__main__":
    main()
