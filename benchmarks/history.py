"""How long a switch takes to answer for a day of 2,000 jobs, each with eight findings."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc

from mlcc.model import JobName
from mlcc.rpc import switch_pb2, switch_pb2_grpc
from switch_emulator.history import Run, Store

JOBS, DAY_S = 2000, 86_400
MLCC = [sys.executable, "-m", "mlcc"]


def a_day() -> switch_pb2.Pace:
    run, start = Run(JobName(0, "")), time.time() - DAY_S
    for second in range(0, DAY_S, 5):
        run.add(start + second, 1 + second % 7 / 100, 1 + second % 7 / 100)
        if second % 60 == 0:
            run.take()
        if second % (DAY_S // 8) == 0:
            since, words = start + second, "word " * 20
            run.note(
                None, switch_pb2.Finding(since=since, until=since + 60, text=words, remedy=words)
            )
    return run.take()


if __name__ == "__main__":
    day = a_day().SerializeToString()
    runs = {str(i): switch_pb2.Pace.FromString(day) for i in range(JOBS)}
    for name, pace in runs.items():
        pace.name = name
    with tempfile.TemporaryDirectory() as folder:
        Store(path := Path(folder, "switch.sqlite")).save_runs(runs)
        command = [*MLCC, "switch", "--listen=127.0.0.1:0", "--state", folder]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as switch:
            address = next(
                filter(
                    None, (re.search(r"listening on (\S+)", line) for line in switch.stderr or ())
                )
            )[1]
            stub = switch_pb2_grpc.SwitchStub(
                grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
            )  # type: ignore[no-untyped-call]
            start = time.monotonic()
            stub.GetWhy(switch_pb2.WhyRequest(since=time.time() - DAY_S))
            answered = time.monotonic()
            text = subprocess.check_output(
                [*MLCC, "why", "--switch", address, "--since=1d", "--json"]
            )
            print(f"{len(json.loads(text)['jobs'])} jobs in {path.stat().st_size / 1e6:.1f} MB")
            print(f"The switch answers in {answered - start:.2f} s")
            print(f"mlcc why --json takes {time.monotonic() - answered:.2f} s, with Python's start")
            switch.terminate()
