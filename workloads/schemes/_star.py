"""Messages between a group's first rank, the hub, and the others.

Gloo's own collectives pass data along rings and trees, which is not a parameter server's traffic.
"""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor


class Star:
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self._group = group or dist.group.WORLD
        assert self._group, "call torch.distributed.init_process_group first"
        self._ranks = dist.get_process_group_ranks(self._group)
        self.rank, self.size = self._group.rank(), len(self._ranks)

    def send(self, tensor: Tensor, to: int = 0) -> None:
        dist.send(tensor, self._ranks[to], self._group)

    def receive(self, tensor: Tensor, sender: int = 0) -> Tensor:
        dist.recv(tensor, self._ranks[sender], self._group)
        return tensor

    def collect(self, like: Tensor) -> list[Tensor]:
        """On the hub: a tensor from each of the others, received side by side."""
        tensors = [torch.empty_like(like) for _ in self._ranks[1:]]
        _wait(
            [dist.irecv(t, r, self._group) for t, r in zip(tensors, self._ranks[1:], strict=True)]
        )
        return tensors

    def hand_out(self, tensors: Sequence[Tensor]) -> None:
        """On the hub: a tensor for each of the others."""
        _wait(
            [dist.isend(t, r, self._group) for t, r in zip(tensors, self._ranks[1:], strict=True)]
        )

    def spread(self, tensor: Tensor) -> Tensor:
        """On every rank: gives all the hub's tensor, in place."""
        if self.rank:
            return self.receive(tensor)
        self.hand_out([tensor] * (self.size - 1))
        return tensor


def mean(tensors: Sequence[Tensor]) -> Tensor:
    """Summed in order, so that equal runs round alike."""
    return sum(tensors[1:], tensors[0]) / len(tensors)


def _wait(requests: Sequence[dist.Work | None]) -> None:
    for request in filter(None, requests):
        request.wait()
