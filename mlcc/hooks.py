"""Optional hooks that tell the host's agent where a job's iterations begin, and how large they are.

    mlcc.hooks.ddp(model)            # a DistributedDataParallel
    mlcc.hooks.horovod(optimizer)    # a Horovod or BytePS DistributedOptimizer
    mlcc.hooks.byteps(optimizer)

Each returns its argument. A hook never waits, and does nothing where there is no agent.
"""

import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

from mlcc.model import GROUP, MAGIC, MESSAGE

__all__ = ["byteps", "ddp", "horovod"]

T = TypeVar("T")


def ddp(model: T) -> T:
    """Reports after each forward pass whose gradients will be exchanged."""
    wrapper = _expect(model, "require_backward_grad_sync", "a DistributedDataParallel model")
    volume = _by_ring(_gradient_bytes(wrapper.parameters()), wrapper.process_group.size())
    wrapper.register_forward_hook(_AfterForward(volume))
    return model


def horovod(optimizer: T) -> T:
    """Reports each time that the optimizer has synchronised its gradients."""
    wrapper = _expect(optimizer, "process_set", "Horovod's DistributedOptimizer")
    _after_synchronize(wrapper, _by_ring(_optimised_bytes(wrapper), wrapper.process_set.size()))
    return optimizer


def byteps(optimizer: T) -> T:
    """Reports each time that the optimizer has synchronised its gradients."""
    wrapper = _expect(optimizer, "synchronize", "BytePS's DistributedOptimizer")
    _after_synchronize(wrapper, _optimised_bytes(wrapper))
    return optimizer


class _AfterForward:
    """A class and no closure, so that the model can still be pickled."""

    def __init__(self, volume: int) -> None:
        self._volume = volume

    def __call__(self, model: Any, inputs: object, output: object) -> None:
        if model.training and model.require_forward_param_sync:  # not under no_grad or no_sync
            _report(self._volume)


def _after_synchronize(optimizer: Any, volume: int) -> None:
    synchronize = optimizer.synchronize

    @wraps(synchronize)
    def reporting() -> None:
        synchronize()
        _report(volume)

    optimizer.synchronize = reporting


def _report(volume: int) -> None:
    """The next bytes that this rank sends begin an iteration."""
    with (
        suppress(OSError),  # a send to a group ends in ECONNREFUSED, even if it was delivered
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, socket.NETLINK_USERSOCK) as agent,
    ):
        message = MESSAGE.pack(MAGIC, volume, time.monotonic_ns())
        agent.sendto(message, socket.MSG_DONTWAIT, (0, 1 << GROUP - 1))


def _expect(given: object, attribute: str, what: str) -> Any:
    if not hasattr(given, attribute):
        raise TypeError(f"this hook takes {what}, not a plain {type(given).__name__}")
    return given


def _optimised_bytes(optimizer: Any) -> int:
    return _gradient_bytes(p for group in optimizer.param_groups for p in group["params"])


def _gradient_bytes(parameters: Iterable[Any]) -> int:
    return sum(p.numel() * p.element_size() for p in parameters if p.requires_grad)


def _by_ring(size: int, ranks: int) -> int:
    return 2 * (ranks - 1) * size // ranks
