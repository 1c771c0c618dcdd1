"""MLCC beside Cubic with wrong rates and other traffic, and what `savings` says. It needs root."""

import argparse
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from asking import start_command

from mlcc.model import format_rate
from mlcc_lab.results import JobTimes
from mlcc_lab.testbed import CORE, Testbed, owned_testbed, replay, set_rate
from mlcc_workloads.scenarios import JobSpec, Network, Scenario, find_scenario, load_scenario

SETTLE_S, COUNT_S = 15.0, 10.0
"""Iterations count from this long after the start or the change, and for this long."""

CHANGE_S = 6.0
GBIT = 1e9 / 8

Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    title: str
    scenario: Scenario
    told: Network | None = None
    """What the topology says, if that is not the truth."""
    change: Callable[[Testbed], None] | None = None


def built_in(name: str, **network: float) -> Scenario:
    scenario = load_scenario(find_scenario(name))
    return scenario.model_copy(update={"network": scenario.network.model_copy(update=network)})


def wrong_rates() -> Iterator[Case]:
    for name, key in [
        ("pair", "link"),
        ("faster", "link"),
        ("uplink", "uplink"),
        ("uplink", "link"),
    ]:
        for factor in (0.1, 10):
            told = built_in(name, **{key: factor * GBIT}).network
            yield Case(f"`{name}`, `{key}` told {factor:g}x", built_in(name), told)


def halved_rates() -> Iterator[Case]:
    def halve(rate: float, *ports: tuple[str, str]) -> Callable[[Testbed], None]:
        return lambda bed: set_rate([(bed.namespace(node), port) for node, port in ports], rate / 2)

    nic = ("h1", "eth0"), ("r1", "to-h1")
    for gbit in (2, 1):
        title = f"`pair`, a NIC falls from {gbit} to {gbit / 2:g} Gbit/s"
        yield Case(title, built_in("pair", link=gbit * GBIT), change=halve(gbit * GBIT, *nic))
    uplink = halve(GBIT, ("r1", "uplink"), (CORE, "to-r1"))
    yield Case("`uplink`, it falls from 1 to 0.5 Gbit/s", built_in("uplink"), change=uplink)


def other_traffic() -> Iterator[Case]:
    upload = built_in("cross-traffic").jobs[-1]
    for name in ("pair", "faster", "sharded"):
        scenario = built_in(name)
        twin = scenario.jobs[0].model_copy(update={"name": "other", "cross": True})
        for what, other in (("an unscheduled job", twin), ("a steady upload", upload)):
            jobs = [*scenario.jobs, other]
            yield Case(f"`{name}` beside {what}", scenario.model_copy(update={"jobs": jobs}))


def ask(testbed: Testbed, command: str) -> Json:
    answer: Json = json.loads(start_command(testbed, command, "--json").communicate()[0])
    return answer


def play(case: Case, algorithm: str, settle_s: float = SETTLE_S) -> tuple[dict[str, float], Json]:
    """Each job's mean iteration, and the status at the end."""
    begin_s = settle_s + CHANGE_S * bool(case.change)
    with owned_testbed() as testbed, ThreadPoolExecutor() as pool:
        testbed.build(case.scenario.network, algorithm, told=case.told)
        stop = threading.Event()
        run = pool.submit(replay, testbed, case.scenario.jobs, 10**9, stop=stop)
        try:
            time.sleep(CHANGE_S * bool(case.change))
            if case.change:
                case.change(testbed)
            time.sleep(settle_s + COUNT_S + 0.5)
            status = ask(testbed, "status") if algorithm == "mlcc" else {}
        finally:
            stop.set()
        times = run.result()[0]
        if algorithm == "mlcc":
            print(testbed.log("switch"), file=sys.stderr)
    return {job.name: _mean_s(job, begin_s) for job in times if not job.cross_size}, status


def _mean_s(job: JobTimes, begin_s: float) -> float:
    starts_and_times = zip(job.marks_s, job.iterations_s, strict=False)
    return fmean(s for start, s in starts_and_times if begin_s <= start < begin_s + COUNT_S)


def findings(status: Json) -> str:
    wrong: dict[str, list[float]] = {}
    for link in status["links"]:
        if any(link["name"] in warning for warning in status["warnings"]):
            wrong.setdefault(link["name"].rpartition("/")[0], []).append(link["rate"])
    said = [f"`{name}` at {format_rate(fmean(rates))}" for name, rates in wrong.items()]
    said += {f"`{s['program']}`": None for s in status["unsteered"] if not s["incoming"]}
    return ", ".join(said) or "nothing"


def compare(cases: Iterator[Case], only: str) -> None:
    print(
        "| Case | Worst job, over its time under Cubic | Mean slowdown | Steered | `status` names |"
    )
    print("|---|---|---|---|---|")
    cubic_runs: dict[object, dict[str, float]] = {}
    for case in (case for case in cases if only in case.title):
        if (key := (repr(case.scenario), case.change)) not in cubic_runs:
            cubic_runs[key] = play(case, "cubic")[0]
        ours, status = play(case, "mlcc")
        worst = max(ours[name] / cubic_runs[key][name] for name in ours)
        slowdown = fmean(ours.values()) / alone_s(case)
        steered = "no" if any(job["reason"] for job in status["jobs"]) else "yes"
        print(
            f"| {case.title} | {worst:.2f} | {slowdown:.2f} | {steered} | {findings(status)} |",
            flush=True,
        )


def alone_s(case: Case) -> float:
    """On the network as it ends up. The cases' jobs are alike."""
    with owned_testbed() as testbed:
        testbed.build(case.scenario.network, "cubic")
        if case.change:
            case.change(testbed)
        job = case.scenario.jobs[0]
        return replay(testbed, [job], max(7, round(0.6 / job.compute)))[0][0].steady_mean_s


def savings() -> None:
    pair = built_in("pair")
    apart: list[JobSpec] = [pair.jobs[0], pair.jobs[1].model_copy(update={"hosts": ["h3", "h4"]})]
    print("| Jobs | Saved, as `bench` measures it | As `savings` says |\n|---|---|---|")
    for title, network, jobs, count in [
        ("`pair`", pair.network, pair.jobs, 50),
        ("The same on hosts of their own", built_in("pair", hosts=4).network, apart, 20),
    ]:
        means_s = []
        for algorithm in ("cubic", "mlcc"):
            with owned_testbed() as testbed:
                testbed.build(network, algorithm)
                means_s.append(fmean(job.steady_mean_s for job in replay(testbed, jobs, count)[0]))
                total = ask(testbed, "savings")["total"] if algorithm == "mlcc" else {}
        said = "{value:.1f}% ({low:.1f} to {high:.1f})".format(**total["percent"])
        print(f"| {title} | {1 - means_s[1] / means_s[0]:.1%} | {said} |")


if __name__ == "__main__":
    sections = {"wrong": wrong_rates, "halved": halved_rates, "others": other_traffic}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=[*sections, "savings"])
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the cases with this in their title"
    )
    args = parser.parse_args()
    for section in args.sections:
        compare(sections[section](), args.only) if section in sections else savings()
