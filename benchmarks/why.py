"""Stages faults at seeded places and times, and scores what the switch finds. It needs root.

Runs are recorded in results/why, and one that is there is not made again. With --judge-again, the
recorded evidence is judged by the code as it is now. Tune on seeds below 100, and report others.
"""

import argparse
import json
import math
import random
import sys
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import harmonic_mean, median
from typing import Any, NamedTuple, TextIO

from google.protobuf.json_format import ParseDict
from staging import CAUSES, Place, Stage

from mlcc.rpc import switch_pb2
from mlcc_lab.testbed import owned_testbed
from mlcc_workloads.scenarios import JobSpec, Network
from switch_emulator.diagnosis import Diagnosis
from switch_emulator.server import evidence_from_wire, finding_to_wire

FOLDER = Path("results/why")
LEARN_S, FAULT_S, REST_S, IN_TIME_S, COSTLY = 14.0, 16.0, (10.0, 13.0), 15.0, 1.15
LAYERS = [["30ms", "300KB", 8], ["80ms"]]
SHAPES: dict[str, tuple[int, int, dict[str, Any]]] = {
    "ring-4": (2, 2, {"pattern": "ring", "compute": "300ms", "size": "2.5MB", "sockets": 2}),
    "ring-8": (4, 2, {"pattern": "ring", "compute": "500ms", "size": "4MB", "buckets": 2}),
    "mesh-4": (2, 2, {"pattern": "all-to-all", "steps": LAYERS, "imbalance": 0.3}),
    "mesh-8": (4, 2, {"pattern": "all-to-all", "compute": "500ms", "size": "4MB"}),
    "pipeline-6": (3, 2, {"pattern": "pipeline", "steps": [["90ms", "700KB", 4], ["100ms"]]}),
    "fsdp-2": (2, 1, {"template": "fsdp", "compute": "500ms", "size": "4.4MB"}),
    "ddp-3": (3, 1, {"template": "ddp", "compute": "500ms", "size": "4MB"}),
    "1f1b-3": (3, 1, {"template": "pipeline", "compute": "400ms", "size": "6MB"}),
}
"""Racks, the job's hosts in each, and the job."""

Json = dict[str, Any]


class Look(NamedTuple):
    at: float
    jobs: dict[str, switch_pb2.Pace]


@contextmanager
def staged(racks: int, hosts: int, rate: str, observe: bool, name: str) -> Iterator[Stage]:
    keys = {"hosts": racks * hosts, "racks": racks, "link": rate, "uplink": rate}
    network = Network.model_validate(keys)
    with owned_testbed() as testbed:
        testbed.build(network, "mlcc", observe=observe)
        stage = Stage(testbed, network)
        with stage.recording(FOLDER / f"{name}.jsonl"):
            yield stage


def hold(
    fault: AbstractContextManager[Any], cause: str, log: list[Json], ends: list[float]
) -> None:
    """For FAULT_S, and unless the job hangs, for five iterations."""
    with fault as place:
        start, before = time.monotonic(), len(ends)
        time.sleep(FAULT_S)
        while cause != "hang" and len(ends) <= before + 5:
            time.sleep(0.1)
        log.append({"cause": cause, "place": place, "start": start, "end": time.monotonic()})


def play_faults(shape: str, seed: int, rounds: int) -> None:
    """Each round has every cause once. The switch steers on even seeds, and else observes."""
    (racks, each, keys), name, log = SHAPES[shape], f"{shape}.{seed}", list[Json]()
    rng = random.Random(name)
    with staged(racks, each + 1, "200Mbit", bool(seed % 2), name) as stage:
        hosts = [h for own in stage.network.hosts_by_rack().values() for h in own[:-1]]
        job = JobSpec.model_validate({"name": "a", "hosts": hosts, "jitter": 0.02, **keys})
        with stage.running(job) as ends:
            time.sleep(LEARN_S)
            for cause in (c for _ in range(rounds) for c in rng.sample(CAUSES, len(CAUSES))):
                hold(stage.fault(cause, job, rng), cause, log, ends)
                time.sleep(rng.uniform(*REST_S))
    (FOLDER / f"{name}.json").write_text(json.dumps({"faults": log, "ends": ends}))


def play_table(name: str) -> None:
    """Two real FSDP2 jobs contend from their start. One is left for the other faults."""
    log, keys = (
        list[Json](),
        {"template": "fsdp", "compute": "350ms", "size": "4.4MB", "jitter": 0.01},
    )
    a, b = (
        JobSpec.model_validate({"name": job, "hosts": hosts, **keys})
        for job, hosts in (("a", ["h1", "h4"]), ("b", ["h2", "h5"]))
    )
    with staged(2, 3, "200Mbit", True, name) as stage, ExitStack() as running:
        with stage.running(b):
            ends = running.enter_context(stage.running(a))
            time.sleep(8)
            hold(ExitStack(), "neighbour", log, ends)
        log[-1]["place"] = Place("b", ["rack/r1", "rack/r2"])
        for cause, fault, place in [
            ("loss", stage.loss("host/h4", 0.05), Place("", ["host/h4"])),
            ("straggler", stage.paced(a, ["h4"], 2.0), Place("h4")),
            (
                "other-traffic",
                stage.transfer("h2", "h6", is_download=True),
                Place("iperf3", ["rack/r1", "rack/r2"]),
            ),
            ("slow-link", stage.slow_link("host/h1", 0.1), Place("", ["host/h1"])),
            ("hang", stage.paced(a, ["h1"], math.inf), Place("h1")),
        ]:
            time.sleep(REST_S[1] + 2)
            hold(fault, cause, log, ends)
            log[-1]["place"] = place
        time.sleep(REST_S[1])
    (FOLDER / f"{name}.json").write_text(json.dumps({"faults": log, "ends": ends}))


def play_healthy(name: str, seconds: float) -> None:
    """Four jobs, each in a rack of its own, whose checkpoints go to the rack's spare host."""
    until, events = time.monotonic() + seconds, Counter[str]()

    def live(stage: Stage, shape: str, hosts: list[str]) -> None:
        job = JobSpec.model_validate(
            {"name": shape, "hosts": hosts, "jitter": 0.02, **SHAPES[shape][2]}
        )
        rng = random.Random(f"{name} {shape}")
        while time.monotonic() < until:
            with stage.running(job):
                for _ in range(rng.randint(4, 12)):
                    time.sleep(max(min(rng.uniform(20, 60), until - time.monotonic()), 0))
                    if time.monotonic() > until:
                        return
                    events[
                        event := rng.choice(["checkpoint", "checkpoint", "evaluation", "pause"])
                    ] += 1
                    if event == "checkpoint":
                        with stage.paced(job, hosts[:1], math.inf):
                            time.sleep(rng.uniform(1, 6))
                        with stage.transfer(
                            hosts[0], stage.spare(hosts[0]), is_download=False, job=shape
                        ):
                            time.sleep(rng.uniform(2, 8))
                    else:  # a forward pass alone, or an evaluation that sends nothing
                        is_silent = event == "pause"
                        with stage.paused(job) if is_silent else stage.paced(job, hosts, 0.4):
                            time.sleep(rng.uniform(5, 20))
            events["restart"] += 1

    sizes = {"ring-4": 3, "mesh-4": 3, "pipeline-6": 3, "fsdp-2": 2}
    with staged(len(sizes), 4, "200Mbit", False, name) as stage, ThreadPoolExecutor(4) as pool:
        racks = zip(sizes.items(), stage.network.hosts_by_rack().values(), strict=True)
        for job in [
            pool.submit(live, stage, shape, hosts[:count]) for (shape, count), hosts in racks
        ]:
            job.result()
    (FOLDER / f"{name}.json").write_text(json.dumps({"faults": [], "ends": [], "events": events}))


def looks(name: str, judges_again: bool) -> Iterator[Look]:
    diagnoses: dict[str, Diagnosis] = {}
    for text in (FOLDER / f"{name}.jsonl").read_text().splitlines()[:-1]:
        line = json.loads(text)
        evidences = ParseDict(line["evidence"], switch_pb2.Evidences())
        jobs = {job.name: job for job in ParseDict(line["why"], switch_pb2.Why()).jobs}
        if judges_again:
            diagnoses = {e.job: diagnoses.get(e.job) or Diagnosis() for e in evidences.jobs}
            for evidence in evidences.jobs:
                (own := diagnoses[evidence.job]).examine(
                    evidences.clock, evidence_from_wire(evidence)
                )
                findings = map(finding_to_wire, own.findings)
                jobs[evidence.job] = switch_pb2.Pace(slowdown=own.slowdown, findings=findings)
        yield Look(evidences.clock, jobs)


def new_findings(seen: list[Look], job: str) -> Iterator[tuple[float, switch_pb2.Finding]]:
    before = list[tuple[str, float]]()
    for look in seen:
        findings = look.jobs[job].findings if job in look.jobs else []
        for f in findings:
            if not any(cause == f.cause and abs(since - f.since) < 0.05 for cause, since in before):
                yield look.at, f
        before = [(f.cause, f.since) for f in findings]


def is_right(finding: switch_pb2.Finding, fault: Json) -> bool:
    culprit, cables, _ = fault["place"]
    places = [finding.link or finding.host, *finding.alternatives]
    if finding.cause != fault["cause"] or len(places) > 2:
        return False
    if not cables:
        return culprit in places
    is_there = any(place.rpartition("/")[0] in cables for place in places)
    return is_there and culprit == (finding.job or finding.program)


def period_s(ends: list[float], start: float, end: float) -> float:
    own = ends[bisect_right(ends, start) : bisect_right(ends, end)]
    return (own[-1] - own[0]) / (len(own) - 1) if len(own) > 1 else math.inf


def outcomes(name: str, judges_again: bool) -> Iterator[Json]:
    """One for each fault, and then one for the findings that belong to none."""
    record, seen = (
        json.loads((FOLDER / f"{name}.json").read_text()),
        list(looks(name, judges_again)),
    )
    ends, faults, found = record["ends"], record["faults"], list(new_findings(seen, "a"))
    alone_s = median(period_s(ends, f["end"] + 4, f["end"] + REST_S[0]) for f in faults)
    for fault in faults:
        start, end = fault["start"], fault["end"]
        own = [(at, f) for at, f in found if start <= at < end + REST_S[0]]
        found = [pair for pair in found if pair not in own]
        shown = [k.jobs["a"].slowdown for k in seen if start + 8 < k.at < end + 1 and "a" in k.jobs]
        real_s = period_s(ends, start + 3, end)
        yield fault | {
            "run": name,
            "real": real_s / alone_s,
            "shown": harmonic_mean(shown or [0]),
            "findings": [finding for _, finding in own],
            "after_s": min((at - start for at, f in own if is_right(f, fault)), default=math.inf),
            "due_s": max(IN_TIME_S, 5 * real_s if real_s < math.inf else 0),
        }
    yield {
        "run": name,
        "cause": "none",
        "place": Place(""),
        "real": 1.0,
        "findings": [f for _, f in found],
    }


def report_faults(rows: list[Json]) -> None:
    columns = [*CAUSES, "unknown"]
    print(f"| Staged | Faults | Found in time | {' | '.join(columns)} | Of those, misplaced |")
    print("|---" * (len(columns) + 4) + "|")
    costly = [row for row in rows if row["real"] >= COSTLY]
    counted = [row for row in rows if row in costly or row["cause"] == "none"]
    for cause in [*CAUSES, "none"]:
        faults = [row for row in costly if row["cause"] == cause]
        pairs = [(f, row) for row in counted if row["cause"] == cause for f in row["findings"]]
        causes = Counter(finding.cause for finding, _ in pairs)
        cells = [len(faults), sum(row["after_s"] <= row["due_s"] for row in faults)]
        cells += [
            *map(causes.__getitem__, columns),
            causes[cause] - sum(is_right(*p) for p in pairs),
        ]
        print(f"| {cause} | {' | '.join(map(str, cells))} |")
    pairs = [(finding, row) for row in counted for finding in row["findings"]]
    right = [finding for finding, row in pairs if is_right(finding, row)]
    in_time = [row["after_s"] for row in costly if row["after_s"] <= row["due_s"]]
    timed = [row for row in costly if row["cause"] != "hang"]
    print(
        f"{len(right)} of {len(pairs)} findings are right; "
        f"{sum(bool(f.alternatives) for f in right)} of those name two places."
    )
    print(
        f"{len(in_time)} of {len(costly)} faults are found in time, "
        f"after {median(in_time):.1f} s at the median."
    )
    print(f"The slowdown is within 0.1 or 10% for {sum(map(is_close, timed))} of {len(timed)}.")
    print(f"{len(rows) - len(counted)} faults cost under 15%, and are left out.")


def is_close(row: Json) -> bool:
    return bool(abs(row["shown"] - row["real"]) <= max(0.1, 0.1 * row["real"]))


def report_each(rows: list[Json], out: TextIO) -> None:
    for row in rows:
        said = [
            f"{f.cause} {f.link or f.host} {f.job or f.program} {' '.join(f.alternatives)}"
            for f in row["findings"]
        ]
        figures = f"real {row['real']:.2f}, shown {row.get('shown', 0):.2f}"
        figures += f", after {row.get('after_s', 0):.1f} s"
        print(f"{row['run']} {row['cause']} {row['place']}: {figures}: {said}", file=out)


def report_healthy(name: str, judges_again: bool) -> None:
    seen = list(looks(name, judges_again))
    events = json.loads((FOLDER / f"{name}.json").read_text())["events"]
    found = [
        (job, *f)
        for job in sorted({j for k in seen for j in k.jobs})
        for f in new_findings(seen, job)
    ]
    print(f"{len(found)} findings in {(seen[-1].at - seen[0].at) / 60:.0f} minutes, with {events}")
    for job, at, finding in found:
        print(f"  {job}, at {at - seen[0].at:.0f} s: {finding.text}")


def main(args: argparse.Namespace) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    runs: dict[str, Callable[[], None]] = {}
    if args.part == "faults":
        runs = {
            f"{s}.{n}": partial(play_faults, s, n, args.rounds)
            for n in args.seeds
            for s in args.shapes
        }
    elif args.part == "table":
        runs = {f"table.{n}": partial(play_table, f"table.{n}") for n in args.seeds}
    else:
        runs = {
            f"healthy.{n}": partial(play_healthy, f"healthy.{n}", args.seconds) for n in args.seeds
        }
    with ProcessPoolExecutor(args.at_once, get_context("spawn"), max_tasks_per_child=1) as pool:
        new = [run for name, run in runs.items() if not (FOLDER / f"{name}.json").exists()]
        for future in [pool.submit(run) for run in new]:
            future.result()
    if args.part == "healthy":
        for name in runs:
            report_healthy(name, args.judge_again)
        return
    rows = [row for name in runs for row in outcomes(name, args.judge_again)]
    report_each(rows, sys.stderr if args.part == "faults" else sys.stdout)
    if args.part == "faults":
        report_faults(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["faults", "table", "healthy"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=SHAPES)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3600, help="of healthy jobs")
    parser.add_argument("--at-once", type=int, default=1, help="testbeds")
    parser.add_argument("--judge-again", action="store_true")
    main(parser.parse_args())
