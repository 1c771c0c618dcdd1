"""Places, paths and turns on public traces, against packing, Crux and CASSINI. All is simulated."""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tomli_w

from mlcc_lab.results import describe_commit

RACKS, RACK, PATHS = 44, 12, 4
"""528 hosts. Four uplinks as fast as a NIC serve twelve hosts, which is 3 to 1."""

CLASSES = [24, 16, 8, 0]

METHODS = {
    "Packed, hashed, `fair`": ("packed", "hashed", "fair"),
    "Crux, with its paths": ("packed", "crux", "crux"),
    "CASSINI, with its places": ("cassini", "hashed", "cassini"),
    "MLCC's places": ("advised", "hashed", "fair"),
    "and its paths": ("advised", "chosen", "fair"),
    "and its turns": ("advised", "chosen", "mlcc"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", metavar="TRACE:SCALE", help="SCALE is for its GPUs")
    hosts = [[f"h{rack}-{i}" for i in range(RACK)] for rack in range(RACKS)]
    racks = [
        {"name": f"r{i}", "uplink": "100Gbit", "paths": PATHS, "hosts": own}
        for i, own in enumerate(hosts)
    ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        topology = Path(folder, "topology.toml")
        topology.write_text(tomli_w.dumps({"link": "100Gbit", "classes": CLASSES, "rack": racks}))

        def play(trace: str, method: tuple[str, str, str]) -> dict[str, Any]:
            path, _, scale = trace.rpartition(":")
            flags = [
                f"--topology={topology}",
                f"--scale-gpus={scale}",
                "--load=0.8",
                "--shapes=all",
            ]
            flags += map("--{}={}".format, ("placement", "paths", "algorithms"), method)
            command = [sys.executable, "-m", "mlcc", "trace", path, "--json", *flags]
            return dict(
                json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["runs"][0]
            )

        for trace in parser.parse_args().traces:
            print(f"\n{Path(trace).name}\n")
            print("| Method | GPU-hours lost | GPUs compute | Queueing, h | Completion, h | Busy |")
            print("|---|---|---|---|---|---|")
            runs = pool.map(play, [trace] * len(METHODS), METHODS.values())
            for title, run in zip(METHODS, runs, strict=True):
                hours = [
                    f"{run[f'mean_{name}_s'] / 3600:.2f}" for name in ("queueing", "completion")
                ]
                cells = [title, f"{run['lost_gpu_hours']:,.0f}", f"{run['gpu_utilisation']:.1%}"]
                print(f"| {' | '.join([*cells, *hours])} | {run['cluster_busy']:.0%} |", flush=True)
    print(f"Measured on `{describe_commit()}`.")


if __name__ == "__main__":
    main()
