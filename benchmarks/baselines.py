"""Each baseline at 1 Gbit/s: alone beside its twin, and as two flows. It needs root and iperf3."""

import json
import shutil
import subprocess
import sys
from statistics import median

from mlcc._topology import PAYLOAD
from mlcc_lab import _network, _testbed
from mlcc_lab._machine import watch_steal
from mlcc_workloads._scenario import Network

TWINS = {"ccp-reno": "reno", "ccp-cubic": "cubic", "ccp-bbr": "bbr", "mltcp": "", "deepcc": ""}
NETWORK = Network.model_validate({"hosts": 2, "link": "1Gbit"})
SECONDS, REPEATS = 3, 3


def throughputs(algorithm: str, *flow_counts: int) -> list[list[float]]:
    """For each count, every flow's share of what the link can carry."""
    shares = []
    with _testbed.owned() as testbed:
        testbed.build(NETWORK, algorithm)
        server = testbed.popen(
            "h2",
            ["iperf3", "--server", "--forceflush"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert server.stdout
        server.stdout.readline()
        for flows in flow_counts:
            command = ["iperf3", "--client", _network.address("h2"), "--json", "--omit=1"]
            command += [f"--time={SECONDS}", f"--parallel={flows}"]
            client = testbed.popen("h1", command, stdout=subprocess.PIPE)
            streams = json.loads(client.communicate()[0])["end"]["streams"]
            shares.append(
                [stream["receiver"]["bits_per_second"] / 1e9 / PAYLOAD for stream in streams]
            )
    return shares


def main() -> None:
    if not shutil.which("iperf3"):
        sys.exit("this needs iperf3; install it")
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
