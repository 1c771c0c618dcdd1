"""Measures every published figure, and writes the tables and the picture. It needs root.

What is finished is kept in results/COMMIT, so an interrupted run goes on where it stopped. The
pages change only once all is there. A bench that a hypervisor has disturbed is played again.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mlcc_lab.results import NOISY, Summary, describe_machine, load_result, summaries

ROOT = Path(__file__).resolve().parents[1]
FIGURES, README, PICTURE = ROOT / "docs/benchmarks.md", ROOT / "README.md", ROOT / "docs/demo.png"
CODE = [".", ":!*.md", ":!docs", ":!tests"]
BENCH = [sys.executable, "-m", "mlcc", "bench"]
REPEATS, WARM_UP_S, ATTEMPTS = 4, 10, 3


class Case(NamedTuple):
    scenario: str
    title: str
    seconds: int = 18
    algorithms: str = "cubic,mlcc"
    queues: int = 1


REPLAYED = [
    Case("uplink", "One long burst an iteration"),
    Case("faster-uplink", "Bursts of 13 ms"),
    Case("sharded-uplink", "Sharded"),
    Case("experts-uplink", "Expert-parallel"),
    Case("mesh-of-eight-uplink", "Uneven all-to-all among eight hosts"),
    Case("paths", "Four jobs on two parallel uplinks"),
    Case("overload", "Like jobs that keep a link full", 30),
]
REAL = [
    Case(f"{template}-uplink", title, 30)
    for template, title in {
        "ddp": "PyTorch DDP",
        "trainer": "Hugging Face `Trainer`",
        "fsdp": "PyTorch FSDP2",
        "zero3": "DeepSpeed ZeRO-3",
        "moe": "A mixture of experts",
        "horovod": "Horovod",
        "byteps": "BytePS",
    }.items()
]
SLOPES = ",".join(f"mltcp --slope {slope} --intercept 0.25" for slope in (1, 1.75, 3, 4))
RIVALS = [
    Case("shallow-buffer", "A buffer that drops", 30, f"cubic,mlcc,mltcp,{SLOPES}"),
    Case("lossy", "Random loss", algorithms="cubic,mlcc,bbr"),
    Case("pair", "Two like jobs with long bursts", algorithms="cubic,mlcc,slots,deepcc"),
    Case("faster-uplink", "Short bursts, and four priority queues", 18, "cubic,mlcc,crux", 4),
]


def git(*words: str) -> str:
    return subprocess.check_output(["git", "-C", ROOT, *words], text=True).strip()


def played(case: Case) -> list[Summary]:
    path = Path(f"{case.scenario}.{case.queues}.json")
    part = path.with_suffix(".part")
    flags = [f"--algorithms={case.algorithms}", f"--queues={case.queues}", f"--save={part}"]
    flags += [f"--repeats={REPEATS}", f"--warm-up={WARM_UP_S}s", f"--duration={case.seconds}s"]
    for _ in range(ATTEMPTS):
        if not path.exists():
            subprocess.run([*BENCH, case.scenario, *flags], stdout=sys.stderr, check=True)
            if all(run.cpu_stolen <= NOISY for run in load_result(part).runs):
                part.rename(path)
    if not path.exists():
        sys.exit(f"other guests keep disturbing {case.scenario}; run this again to go on")
    return summaries(load_result(path))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield from (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def pairs(cases: Sequence[Case]) -> Iterator[str]:
    rows = []
    for case in cases:
        cubic, mlcc = played(case)
        assert mlcc.difference
        means = cubic.mean_slowdown.text(), mlcc.mean_slowdown.text()
        worst = f"{cubic.worst_slowdown.mean:.2f}, {mlcc.worst_slowdown.mean:.2f}"
        rows.append([f"`{case.scenario}`", *means, mlcc.difference.text(signed=True), worst])
    return table(["Scenario", "Cubic", "MLCC", "Difference", "The worst job under each"], rows)


def headline() -> Iterator[str]:
    rows = [
        [case.title, *(f"{own.mean_slowdown.mean:.2f}" for own in played(case))]
        for case in [*REAL, *REPLAYED]
    ]
    return table(["Jobs", "Cubic", "MLCC"], rows)


def rivals() -> Iterator[str]:
    rows = []
    for case in RIVALS:
        cubic, mlcc, *others = played(case)
        for rival in others:
            figures = (own.mean_slowdown.text() for own in (rival, cubic, mlcc))
            rows.append([f"`{rival.algorithm}`", f"{case.title} (`{case.scenario}`)", *figures])
    return table(["Rival", "Where", "Its slowdown", "Cubic", "MLCC"], rows)


def scripts(*commands: str) -> Iterator[str]:
    """What they print. Lines that are no table's become a list."""
    for command in commands:
        name, *flags = command.split()
        if not (path := Path("-".join([name, *flags]).replace(":", "-") + ".txt")).exists():
            script = [sys.executable, str(ROOT / "benchmarks" / f"{name}.py"), *flags]
            path.write_text(subprocess.check_output(script, text=True))
        for line in path.read_text().splitlines():
            if line.strip() and not line.startswith("Measured"):
                yield line if line.startswith("|") else f"- {line.strip()}"
        yield ""


def picture() -> Iterator[str]:
    if not (path := Path("demo.png")).exists():
        flags = ["--algorithms=cubic,bbr,mlcc", "--iterations=18", f"--picture={path}"]
        subprocess.run([*BENCH, "pair", *flags], stdout=sys.stderr, check=True)
    PICTURE.write_bytes(path.read_bytes())
    return headline()


SECTIONS: dict[str, Callable[[], Iterator[str]]] = {
    "real": partial(pairs, REAL),
    "replayed": partial(pairs, REPLAYED),
    "headline": picture,
    "rivals": rivals,
    "messy": partial(scripts, "messy"),
    "background": partial(scripts, "background --seconds 40"),
    "paths": partial(scripts, "paths --only hosts bridge vxlan"),
    "rdma": partial(scripts, "rdma --only plain steered paths passing"),
    "why": partial(
        scripts, "why faults --seeds 110 111 112 --at-once 2", "why healthy --seeds 110"
    ),
    "overhead": partial(scripts, "overhead"),
    "scale": partial(scripts, "scale"),
    "packets": partial(scripts, "packets"),
    "mixes": partial(scripts, "mixes --mixes 30"),
}


def publish(section: str, text: str) -> None:
    page = README if section == "headline" else FIGURES
    block = re.compile(rf"(<!-- {section} -->\n).*?(\n<!-- end -->)", re.S)
    page.write_text(block.sub(lambda old: old[1] + text + old[2], page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SECTIONS, nargs="+", help="print these, and publish none")
    only = parser.parse_args().only
    if git("status", "--porcelain", "--", *CODE):
        sys.exit("commit the code first: the figures name its commit")
    commit = git("log", "-1", "--format=%h", "--", *CODE)
    (folder := ROOT / "results" / commit).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    texts = {}
    for section in only or SECTIONS:
        texts[section] = "\n".join(SECTIONS[section]()).strip()
        print(f"## {section}\n\n{texts[section]}\n", flush=True)
    texts["commit"] = f"All figures are of commit `{commit}`, on {describe_machine()}."
    for section in () if only else texts:
        publish(section, texts[section])


if __name__ == "__main__":
    try:
        main()
    except (KeyboardInterrupt, subprocess.CalledProcessError) as error:
        sys.exit(f"{str(error) or 'Interrupted.'} Run this again to go on.")
