"""Optimizers that update many tensors in a call, and two ways to place them in a job.

    v = momentum * v + trust * (gradient + weight_decay * w)
    w -= lr * v

For SGD the trust is 1. For LARS it is eta |w| / (|gradient| + weight_decay |w|), for each tensor.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from mlcc_workloads.schemes import _environment
from mlcc_workloads.schemes._flat import Flat
from mlcc_workloads.schemes._star import Star, mean

__all__ = ["Lars", "ParameterServer", "Sgd", "update_during_backward"]

_Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]
_Group = dict[str, Any]


class Sgd(torch.optim.Optimizer):
    """Updates up to `bundle` tensors in a call. Those with sparse gradients go one at a time."""

    def __init__(
        self,
        params: _Parameters,
        lr: float,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        bundle: int = 16,
    ) -> None:
        if not (lr >= 0 and momentum >= 0 and weight_decay >= 0 and bundle >= 1):
            raise ValueError(
                "lr, momentum and weight_decay must be 0 or more, and bundle 1 or more"
            )
        settings = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "bundle": bundle}
        super().__init__(params, settings)

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = closure() if closure else None
        groups = self.param_groups
        self._update({p: p.grad for own in groups for p in own["params"] if p.grad is not None})
        return loss

    @torch.no_grad()
    def _update(self, gradients: dict[Tensor, Tensor]) -> None:
        for group in self.param_groups:
            alike: dict[object, list[Tensor]] = {}
            for p in (p for p in group["params"] if p in gradients):
                if not (gradient := gradients[p]).is_sparse:
                    alike.setdefault((p.device, p.dtype), []).append(p)
                else:
                    self._update_bundle(group, [p], [gradient.to_dense()])
            for own in alike.values():
                for first in range(0, len(own), group["bundle"]):
                    bundle = own[first : first + group["bundle"]]
                    self._update_bundle(group, bundle, [gradients[p] for p in bundle])

    def _update_bundle(self, group: _Group, weights: list[Tensor], gradients: list[Tensor]) -> None:
        steps = self._directions(group, weights, gradients)
        if group["momentum"]:
            for p in weights:
                if "momentum_buffer" not in self.state[p]:
                    self.state[p]["momentum_buffer"] = torch.zeros_like(p)
            velocities = [self.state[p]["momentum_buffer"] for p in weights]
            torch._foreach_mul_(velocities, group["momentum"])
            torch._foreach_add_(velocities, steps)
            steps = velocities
        torch._foreach_add_(weights, steps, alpha=-group["lr"])

    def _directions(
        self, group: _Group, weights: list[Tensor], gradients: list[Tensor]
    ) -> list[Tensor]:
        if not group["weight_decay"]:
            return gradients
        return list(torch._foreach_add(gradients, weights, alpha=group["weight_decay"]))


class Lars(Sgd):
    """You et al., arXiv 1708.03888. Where the weights or the gradient are zero, trust is 1."""

    def __init__(
        self,
        params: _Parameters,
        lr: float,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        bundle: int = 16,
        eta: float = 0.001,
    ) -> None:
        super().__init__(params, lr, momentum=momentum, weight_decay=weight_decay, bundle=bundle)
        self.defaults["eta"] = eta
        for group in self.param_groups:
            group.setdefault("eta", eta)

    def _directions(
        self, group: _Group, weights: list[Tensor], gradients: list[Tensor]
    ) -> list[Tensor]:
        """No norm is read by the host, which would make it wait for the device."""
        w, g = (torch.stack(torch._foreach_norm(own)) for own in (weights, gradients))
        trust = torch.where(
            (w > 0) & (g > 0), group["eta"] * w / (g + group["weight_decay"] * w), 1
        )
        steps = super()._directions(group, weights, gradients)
        if steps is gradients:
            return list(torch._foreach_mul(steps, trust.unbind()))
        torch._foreach_mul_(steps, trust.unbind())
        return steps


def update_during_backward(model: DistributedDataParallel, optimizer: Sgd) -> None:
    """Updates each bucket's tensors once it is reduced. Do not call the optimizer's `step` too."""

    def reduce_and_update(state: None, bucket: GradBucket) -> Future[Tensor]:
        def update(reduced: Future[list[Tensor]]) -> Tensor:
            buffer = reduced.value()[0]
            gradients = [buffer] if buffer.is_sparse else bucket.gradients()
            optimizer._update(dict(zip(bucket.parameters(), gradients, strict=True)))
            return buffer

        share = bucket.buffer().div_(model.process_group.size())
        work = dist.all_reduce(share, group=model.process_group, async_op=True)
        return work.get_future().then(update)

    model.register_comm_hook(None, reduce_and_update)


class ParameterServer:
    """A synchronous one, on the first rank of a gloo group. Every rank makes one and calls `step`.

    The server either updates and sends the weights, or sends the mean gradient for the workers to
    apply. Its own `update_on_server` decides, or else its MXNET_UPDATE_ON_KVSTORE (1).
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        *,
        update_on_server: bool | None = None,
        group: dist.ProcessGroup | None = None,
    ) -> None:
        if update_on_server is None:
            update_on_server = _environment.switch("MXNET_UPDATE_ON_KVSTORE", default=True)
        self._optimizer, self._flat, self._star = optimizer, Flat.of(optimizer), Star(group)
        if self._star.size < 2:
            raise ValueError("a parameter server needs a worker beside it")
        self._on_server = bool(self._star.spread(torch.tensor([int(update_on_server)])))
        self._vector = self._star.spread(self._flat.values())
        self._flat.set_values(self._vector)

    def step(self) -> None:
        """On a worker, call it after `backward`."""
        if self._star.rank:
            self._star.send(self._flat.gradients())
            reply = self._star.spread(self._vector)
            if self._on_server:
                self._flat.set_values(reply)
            else:
                self._apply(reply)
            return
        reply = mean(self._star.collect(self._vector))
        if self._on_server:
            self._apply(reply)
            reply = self._flat.values()
        self._star.spread(reply)

    def _apply(self, gradient: Tensor) -> None:
        self._flat.set_gradients(gradient)
        self._optimizer.step()
