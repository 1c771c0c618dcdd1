"""MLCC against Cubic on traffic that is not a set of like, steady jobs. It needs root."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean, median, quantiles

from paired import Beside, compare
from parts import run_parts

from mlcc.model import NAME_VARIABLE
from mlcc_lab.testbed import CORE, Testbed, address_of
from mlcc_workloads.scenarios import find_scenario, load_scenario

HERE = Path(__file__).parent
SECONDS = 25.0


def row(title: str, name: str, seconds: float = SECONDS, beside: Beside = nullcontext) -> str:
    scenario = load_scenario(find_scenario(name))
    result = compare(scenario, seconds, f"messy/{title}".replace("`", ""), beside)
    shown, times = result.ours.periods_s or {}, result.ours.iterations_s
    errors = [
        abs(shown[job.name] / fmean(times[job.name][-16:]) - 1)
        for job in scenario.jobs
        if shown.get(job.name) and not job.iterations
    ]
    ratios = fmean(result.means), max(result.means), max(result.p99s)
    cells = [*(f"{x:.2f}" for x in ratios), f"{max(errors, default=0):.0%}"]
    cells += [f"{result.saved_percent:.0f}%, {result.ours.saved_percent:.0f}%"]
    return f"| {title} | {' | '.join(cells)} | {result.ours.rate_warnings} |"


def unlike() -> Iterator[str]:
    yield row("`starved-ring`", "starved-ring", 85)


def overloaded() -> Iterator[str]:
    yield row("`overloaded-mix`", "overloaded-mix")


def upload() -> Iterator[str]:
    yield row("`cross-traffic`", "cross-traffic")


def visitors() -> Iterator[str]:
    yield row("`visitors`", "visitors", 35)


def far() -> Iterator[str]:
    @contextmanager
    def delayed(testbed: Testbed) -> Iterator[None]:
        command = [sys.executable, str(HERE / "delay.py"), "0.01"]
        relay = testbed.popen(CORE, command, stdout=subprocess.PIPE)
        assert relay.stdout and relay.stdout.readline()
        yield

    yield row("`uplink`, with a round trip of 10 ms", "uplink", beside=delayed)


def service() -> Iterator[str]:
    waits_ms = []

    @contextmanager
    def served(testbed: Testbed) -> Iterator[None]:
        command = [sys.executable, str(HERE / "service.py")]
        testbed.popen("h1", command, env=os.environ | {NAME_VARIABLE: "service"})
        client = testbed.popen("h2", [*command, address_of("h1")], stdout=subprocess.PIPE)
        yield
        client.kill()
        own = [1000 * float(line) for line in client.communicate()[0].split()]
        waits_ms.append(f"{median(own):.1f} and {quantiles(own, n=100)[-1]:.1f} ms")

    yield row("`pair`, beside a service", "pair", beside=served)
    if len(waits_ms) == 2:
        yield "\nIts median and p99: {} under Cubic, and {} under MLCC.".format(*waits_ms)


if __name__ == "__main__":
    print(
        "| Case | Mean, over Cubic's | Worst job | Worst p99 | Error of a period in `status` |",
        end="",
    )
    print(" Saved: measured, and as `savings` says | Rate warnings |\n" + "|---" * 7 + "|")
    run_parts(__doc__, unlike, overloaded, upload, visitors, far, service)
