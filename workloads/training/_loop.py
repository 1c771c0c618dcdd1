"""What all training scripts do alike, whatever their framework.

A script takes its template's name and flags. Each worker prints one line of JSON once it is ready,
and one for each iteration. With --gate, it starts at the monotonic time that appears in that file.
"""

import argparse
import hashlib
import json
import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mlcc.model import UserError
from mlcc_workloads.launch import TEMPLATES, parse_flags

POLL_S = 0.005


def run(main: Callable[[argparse.Namespace], None]) -> None:
    try:
        args = parse_flags(TEMPLATES[sys.argv[1]], sys.argv[2:])
        args.template = sys.argv[1]
        main(args)
    except UserError as error:
        sys.exit(f"mlcc workload: {error}")


def say(rank: int, **facts: object) -> None:
    """In one write, since a host's ranks share their output. JSON has no NaN."""
    facts = {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in facts.items()
    }
    os.write(sys.stdout.fileno(), json.dumps({"rank": rank, **facts}).encode() + b"\n")


def batch_size(args: argparse.Namespace) -> int:
    return int(args.batch or (2 if args.wait else 32))


class StandIn:
    """Makes a step's compute last as long as a GPU's would."""

    def __init__(self, args: argparse.Namespace, rank: int) -> None:
        self._args = args
        self._rng = random.Random(f"{args.seed}/{rank}")
        self._done_at = 0.0

    def begin(self) -> None:
        pace = max(0.0, self._rng.gauss(1, self._args.jitter))
        self._done_at = time.monotonic() + self._args.wait * pace

    def wait(self, meanwhile: Callable[[], None] | None = None) -> None:
        while (left_s := self._done_at - time.monotonic()) > 0:
            time.sleep(min(left_s, POLL_S) if meanwhile else left_s)
            if meanwhile:
                meanwhile()


class Steps:
    """Reports a worker's iterations. `weights` gives arrays, where equal runs end in equal ones."""

    def __init__(
        self, args: argparse.Namespace, rank: int, weights: Callable[[], Iterable[Any]] | None
    ) -> None:
        self._args, self._rank, self._weights = args, rank, weights
        self._iteration, self._start = 0, 0.0

    def begin(self) -> None:
        say(self._rank, ready=True)
        if gate := self._args.gate:
            while not gate.exists():
                time.sleep(POLL_S)
            time.sleep(max(0.0, float(gate.read_text()) - time.monotonic()))
        self._start = time.monotonic()

    def end_one(self, **facts: object) -> None:
        end, self._iteration = time.monotonic(), self._iteration + 1
        if self._weights and self._iteration == (self._args.digest_at or self._args.iterations):
            digest = hashlib.sha256()
            for array in self._weights():
                digest.update(array)
            facts["weights"] = digest.hexdigest()
        seconds, self._start = round(end - self._start, 6), end
        say(self._rank, iteration=self._iteration, seconds=seconds, end=end, **facts)


def train(
    args: argparse.Namespace,
    rank: int,
    step: Callable[[], Mapping[str, object]],
    weights: Callable[[], Iterable[Any]] | None,
) -> None:
    """`step` returns what to report."""
    (steps := Steps(args, rank, weights)).begin()
    for _ in range(args.iterations):
        steps.end_one(**step())
