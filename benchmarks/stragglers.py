"""Judges the real jobs of ByteDance's StragglerAnalysis by their sends and collectives alone.

Give it the folder with trace-AR.parquet and trace-ST.parquet; it needs pyarrow. Each worker is a
host. The traces have no bytes, so every send gets the size that the usual one would carry at the
link's rate. A send is busy while it waits for its receiver, and meets a queue once both are ready.
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from pyarrow import parquet

from switch_emulator.diagnosis import Diagnosis, Evidence, Finding, Flow, Window, describe

RATE = 25e9
COMPUTATIONS = {"forward-compute", "backward-compute", "optimizer", "gc"}
SENDS = {"forward-send": (1, "forward-recv"), "backward-send": (-1, "backward-recv")}
"""For each, how far its receiver's stage is from its own, and the receiver's operation."""

Row = dict[str, Any]


def host(row: Row, stages_on: int = 0) -> str:
    return f"dp{row['dp_rank']}-stage{row['stage'] + stages_on}"


def end(row: Row) -> float:
    return float(row["start_ts"] + row["duration"])


def windows_of(step: list[Row], start: float) -> dict[str, Window]:
    seconds, by_host = max(map(end, step)), defaultdict(list)
    starts = {(host(row), row["optype"], row["seq_id"]): row["start_ts"] for row in step}
    for row in sorted(step, key=lambda row: row["start_ts"]):
        by_host[host(row)].append(row)
        if row["optype"] in SENDS:
            stages_on, receive = SENDS[row["optype"]]
            ready = starts[host(row, stages_on), receive, row["seq_id"]]
            row["moving_s"] = max(end(row) - max(ready, row["start_ts"]), 0.0)
    size = RATE * median(row["moving_s"] for row in step if "moving_s" in row)

    windows = {}
    for name, rows in by_host.items():
        pauses_s, active_until, flows = [], 0.0, []
        for row in rows:
            pauses_s.append(max(row["start_ts"] - active_until, 0.0))
            active_until = max(active_until, end(row))
        for kind, (stages_on, _) in SENDS.items():
            if sends := [row for row in rows if row["optype"] == kind]:
                peer = host(sends[0], stages_on)
                times = (sum(row[key] for row in sends) for key in ("duration", "moving_s"))
                links = f"host/{name}/up", f"host/{peer}/down"
                flows.append(Flow(peer, links, size * len(sends), next(times), next(times), 0))
        sent, sending_s = sum(f.size for f in flows), sum(f.sending_s for f in flows)
        pauses = sum(pauses_s), sum(s * s for s in pauses_s)
        windows[name] = Window(start + seconds, seconds, sent, 1, sending_s, *pauses, 0, flows)
    return windows


def judge(path: Path) -> None:
    steps, diagnosis, now = defaultdict(list), Diagnosis(), 0.0
    for row in parquet.read_table(path).to_pylist():
        if row["optype"] not in COMPUTATIONS:
            steps[row["step"]].append(row)
    found, slowdowns = dict[Finding, list[int]](), []
    for number, (_, step) in enumerate(sorted(steps.items()), start=1):
        windows = windows_of(step, now)
        now = max(window.end for window in windows.values())
        rates = {n: RATE for w in windows.values() for flow in w.flows for n in flow.links}
        diagnosis.examine(now, Evidence(windows, {}, rates, []))
        slowdowns.append(diagnosis.slowdown)
        for finding in diagnosis.findings:
            found[finding] = [*found.get(finding, []), number]
    print(f"{path.stem}: a median slowdown of {median(slowdowns):.2f} in {len(steps)} steps")
    for finding, numbers in found.items():
        print(f"  steps {numbers[0]} to {numbers[-1]}: {describe(finding.suspect)[0]}")


if __name__ == "__main__":
    for trace in sorted(Path(sys.argv[1]).glob("trace-*.parquet")):
        judge(trace)
