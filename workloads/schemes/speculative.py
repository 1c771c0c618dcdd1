"""Speculative synchronisation (Zhang et al., ICDCS 2018) on an asynchronous parameter server.

    pull -> compute ---------------------------------------------------------> push
              | after the waiting time, more than a threshold of others' pushes
              +-> abandon -> pull -> compute --------------------------------> push

A step restarts at most once. The first rank of a gloo group calls `serve`. The rest are workers.
"""

import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mlcc_workloads.schemes import _environment
from mlcc_workloads.schemes._flat import Flat
from mlcc_workloads.schemes._freshness import tune
from mlcc_workloads.schemes._star import Star

__all__ = ["FixedWaiting", "FreshnessTuning", "Step", "Worker", "from_environment", "serve"]

_PULL, _PUSH, _ASK, _LEAVE = range(4)


@dataclass(frozen=True)
class FixedWaiting:
    wait_ratio: float = 0.1
    """Of the time that the worker's last batch took."""
    threshold: float = 0

    def __post_init__(self) -> None:
        if not (0 <= self.wait_ratio <= 1 and self.threshold >= 0):
            raise ValueError(f"{self} needs a ratio from 0 to 1, and a threshold of 0 or more")


@dataclass(frozen=True)
class FreshnessTuning:
    epoch: int = 4
    """Pushes of each worker, on average, from one choice to the next."""

    def __post_init__(self) -> None:
        if self.epoch < 2:
            raise ValueError(f"{self} needs an epoch of 2 or more")


Speculation = FixedWaiting | FreshnessTuning | None


class Step(NamedTuple):
    loss: float
    staleness: int
    """Others' pushes that the server applied between this step's pull and its push."""
    restarted: bool


def from_environment() -> Speculation:
    """MXNET_ENABLE_CANCEL alone gives freshness tuning, and with MXNET_WAIT_RATIO or
    MXNET_CANCEL_THRESHOLD fixed waiting."""
    if not _environment.switch("MXNET_ENABLE_CANCEL", default=False):
        return None
    names = {"wait_ratio": "MXNET_WAIT_RATIO", "threshold": "MXNET_CANCEL_THRESHOLD"}
    given = {k: v for k, name in names.items() if (v := _environment.number(name)) is not None}
    return FixedWaiting(**given) if given else FreshnessTuning()


def serve(
    optimizer: torch.optim.Optimizer,
    speculation: Speculation,
    *,
    group: dist.ProcessGroup | None = None,
) -> None:
    """Applies each push as it comes, until all workers have left. None is plain asynchrony."""
    star = Star(group)
    server = _Server(optimizer, speculation, star)
    ends: queue.Queue[BaseException | None] = queue.Queue()

    def attend(worker: int) -> None:
        try:
            server.attend(worker)
            ends.put(None)
        except BaseException as error:
            ends.put(error)

    workers = range(1, star.size)
    threads = [threading.Thread(target=attend, args=[w], daemon=True) for w in workers]
    for thread in threads:
        thread.start()
    for _ in workers:
        if error := ends.get():
            raise error
    for thread in threads:
        thread.join()


class _Server:
    """It answers each request with its version, a waiting time, a waiting ratio and a threshold."""

    def __init__(self, optimizer: torch.optim.Optimizer, rule: Speculation, star: Star) -> None:
        self._optimizer, self._flat = optimizer, Flat.of(optimizer)
        self._rule, self._star = rule, star
        self._lock = threading.Lock()
        self._version = 0
        self._pushes: list[tuple[float, int]] = []
        fixed = isinstance(rule, FixedWaiting) and (0.0, rule.wait_ratio, rule.threshold)
        self._advice = fixed or (math.inf, 0.0, 0.0)

    def attend(self, worker: int) -> None:
        request, gradient = torch.zeros(1, dtype=torch.int64), self._flat.values()
        while (verb := int(self._star.receive(request, worker))) != _LEAVE:
            if verb == _PUSH:
                self._star.receive(gradient, worker)
            with self._lock:
                answer = torch.tensor([self._version, *self._advice], dtype=torch.float64)
                values = self._flat.values() if verb == _PULL else None
                if verb == _PUSH:
                    self._apply(gradient, worker)
            self._star.send(answer, worker)
            if values is not None:
                self._star.send(values, worker)

    def _apply(self, gradient: Tensor, worker: int) -> None:
        self._flat.set_gradients(gradient)
        self._optimizer.step()
        self._version += 1
        if isinstance(self._rule, FreshnessTuning):
            self._pushes.append((time.monotonic(), worker))
            if len(self._pushes) >= self._rule.epoch * (self._star.size - 1):
                wait_s, threshold = tune(self._pushes) or (math.inf, 0.0)
                self._advice, self._pushes = (wait_s, 0.0, threshold), []


class _Abandoned(Exception):
    pass


class Worker:
    """Use it in a `with` block, whose end tells the server that it has left."""

    def __init__(self, model: nn.Module, *, group: dist.ProcessGroup | None = None) -> None:
        self._flat, self._star = Flat(model.parameters()), Star(group)
        self._values = self._flat.values()
        self._batch_s = self._check_at = math.inf
        self._version, self._threshold = 0, 0.0
        self._hooks = [
            m.register_forward_pre_hook(lambda *_: self.check()) for m in model.modules()
        ]
        self._hooks += [
            p.register_post_accumulate_grad_hook(lambda _: self.check())  # type: ignore[no-untyped-call]
            for p in model.parameters()
            if p.requires_grad
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for hook in self._hooks:
            hook.remove()
        if kind is None:
            self._star.send(torch.tensor([_LEAVE]))

    def step(self, backward: Callable[[], float]) -> Step:
        """`backward` computes a loss, calls its `backward` and returns it. It may be run twice."""
        try:
            loss, restarted = self._attempt(backward, speculating=True), False
        except _Abandoned:
            loss, restarted = self._attempt(backward, speculating=False), True
        version, *_ = self._request(_PUSH, self._flat.gradients())
        return Step(loss, int(version) - self._version, restarted)

    def check(self) -> None:
        """Abandons the step if that is due. Each layer's forward and backward pass call it."""
        if time.monotonic() >= self._check_at:
            self._check_at = math.inf
            if self._request(_ASK)[0] - self._version > self._threshold:
                raise _Abandoned

    def _attempt(self, backward: Callable[[], float], *, speculating: bool) -> float:
        version, wait_s, wait_ratio, self._threshold = self._request(_PULL)
        self._version = int(version)
        self._flat.set_values(self._star.receive(self._values))
        self._flat.clear_gradients()
        start = time.monotonic()
        if speculating and self._batch_s < math.inf:
            self._check_at = start + wait_s + wait_ratio * self._batch_s
        try:
            loss = float(backward())
        finally:
            self._check_at = math.inf
        self._batch_s = time.monotonic() - start
        return loss

    def _request(self, verb: int, payload: Tensor | None = None) -> list[float]:
        self._star.send(torch.tensor([verb]))
        if payload is not None:
            self._star.send(payload)
        return self._star.receive(torch.zeros(4, dtype=torch.float64)).tolist()
