"""Each baseline at 1 Gbit/s: alone beside its twin, and as two flows. It needs root and iperf3."""

from statistics import median

import iperf

from mlcc._topology import PAYLOAD
from mlcc_lab._machine import watch_steal

TWINS = {"ccp-reno": "reno", "ccp-cubic": "cubic", "ccp-bbr": "bbr", "mltcp": "", "deepcc": ""}
SECONDS, REPEATS = 3, 3


def throughputs(algorithm: str, *flow_counts: int) -> list[list[float]]:
    """For each count, every flow's share of what the link can carry."""
    with iperf.serving(algorithm, "1Gbit") as testbed:
        clients = (iperf.start(testbed, SECONDS, f"--parallel={flows}") for flows in flow_counts)
        return [[rate / PAYLOAD for rate in iperf.gbit_per_s(client)] for client in clients]


def main() -> None:
    stolen = watch_steal()
    print("| Algorithm | Alone, of the link | Of its twin | Jain index of two flows |")
    print("|---|---|---|---|")
    for name, twin in TWINS.items():
        [alone], *pairs = throughputs(name, 1, *[2] * REPEATS)
        ratio = f"{alone / throughputs(twin, 1)[0][0]:.3f}" if twin else ""
        jain = median((a + b) ** 2 / (2 * (a**2 + b**2)) for a, b in pairs)
        print(f"| `{name}` | {alone:.3f} | {ratio} | {jain:.3f} |", flush=True)
    stolen("the benchmark")


if __name__ == "__main__":
    main()
