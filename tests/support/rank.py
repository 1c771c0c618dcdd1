"""One of the two ranks of a job like those of `pair`. It needs only the standard library.

    rank.py FOLDER NAME PORT PEER [retitled]

Once connected, it writes FOLDER/NAME.log, and waits for FOLDER/start to give a time.
"""

import ctypes
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "workloads" / "replay"))
from replayer import Replayer

folder, name, port, peer, *retitled = sys.argv[1:]
if retitled:  # as setproctitle does
    low, high = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    ctypes.memset(low, 0, high - low)
exchange = [({"peer": 24_000_000}, {"peer": 24_000_000})]
replayer = Replayer(
    {
        "host": "peer",
        "port": int(port),
        "sockets": 4,
        "receivers": {"peer": [peer]},
        "senders": 1,
        "buckets": [(0.23, exchange)],
        "sequential": False,
        "jitter": 0.0,
        "spread": 0.0,
        "imbalance": 0.0,
        "job": name,
        "iterations": None,
        "checked": False,
    }
)
replayer.connect()
with Path(folder, f"{name}.log").open("w") as sys.stdout:
    while not (start := Path(folder, "start")).exists():
        time.sleep(0.02)
    replayer.run(float(start.read_text()))
