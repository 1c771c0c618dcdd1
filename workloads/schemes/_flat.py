"""A model's parameters as one vector in the host's memory, which is what gloo can send."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor


class Flat:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = [p for p in parameters if p.requires_grad]
        if not self._parameters:
            raise ValueError("there are no parameters to train")

    @classmethod
    def of(cls, optimizer: torch.optim.Optimizer) -> "Flat":
        return cls(p for group in optimizer.param_groups for p in group["params"])

    def values(self) -> Tensor:
        return _join(self._parameters)

    def gradients(self) -> Tensor:
        own = self._parameters
        return _join(torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in own)

    def set_values(self, vector: Tensor) -> None:
        for parameter, part in self._split(vector):
            parameter.detach().copy_(part)

    def set_gradients(self, vector: Tensor) -> None:
        """They may share the vector's memory."""
        for parameter, part in self._split(vector):
            parameter.grad = part.to(parameter)

    def clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def _split(self, vector: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        parts = torch.split(vector, [p.numel() for p in self._parameters])
        return ((p, part.view(p.shape)) for p, part in zip(self._parameters, parts, strict=True))


def _join(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).cpu()
