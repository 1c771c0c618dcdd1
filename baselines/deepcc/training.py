"""DDPG (Lillicrap et al., 2015): a critic learns what actions are worth; the actor climbs it."""

import copy
from collections import deque
from collections.abc import Callable, Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn

from mlcc_baselines.deepcc.actor import INPUTS, WIDTHS, Actor

Step = tuple[list[float], float, float, list[float]]
"""State, action, reward, next state."""

BUFFER = 100_000
BATCH = 128
DISCOUNT = 0.8
"""A step's rate has little effect on later steps."""
FOLLOW = 0.01
"""How far the target networks move towards the trained ones in each update."""
ACTOR_RATE, CRITIC_RATE = 3e-4, 2e-3
CRITIC_WIDTHS = [len(INPUTS) + 1, 64, 64, 1]


class Trainer:
    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)
        torch.set_num_threads(1)
        self._buffer = deque[Step](maxlen=BUFFER)
        self._actor, self._critic = _network(WIDTHS).append(nn.Tanh()), _network(CRITIC_WIDTHS)
        initial = [part for layer in Actor.untrained(seed).layers for part in layer]
        for parameter, values in zip(self._actor.parameters(), initial, strict=True):
            parameter.data = torch.tensor(values, dtype=torch.float32)
        self._target_actor, self._target_critic = copy.deepcopy((self._actor, self._critic))
        self._actor_steps = torch.optim.Adam(self._actor.parameters(), ACTOR_RATE)
        self._critic_steps = torch.optim.Adam(self._critic.parameters(), CRITIC_RATE)

    @property
    def actor(self) -> Actor:
        parts = [parameter.detach().double().numpy() for parameter in self._actor.parameters()]
        return Actor(list(zip(parts[::2], parts[1::2], strict=True)))

    def remember(self, steps: Iterable[Step]) -> None:
        self._buffer.extend(steps)

    def train(self, updates: int, on_progress: Callable[[float], None] = lambda done: None) -> None:
        columns = [
            torch.tensor(column, dtype=torch.float32).reshape(len(self._buffer), -1)
            for column in zip(*self._buffer, strict=True)
        ]
        for update in range(updates):
            rows = torch.randint(len(self._buffer), (BATCH,))
            self._update(*(column[rows] for column in columns))
            on_progress(update / updates)

    def _update(self, state: Tensor, action: Tensor, reward: Tensor, after: Tensor) -> None:
        with torch.no_grad():
            later = self._target_critic(torch.cat([after, self._target_actor(after)], 1))
        worth = self._critic(torch.cat([state, action], 1))
        _descend(self._critic_steps, nn.functional.mse_loss(worth, reward + DISCOUNT * later))
        _descend(self._actor_steps, -self._critic(torch.cat([state, self._actor(state)], 1)).mean())
        for target, trained in [
            (self._target_actor, self._actor),
            (self._target_critic, self._critic),
        ]:
            for old, new in zip(target.parameters(), trained.parameters(), strict=True):
                old.data.lerp_(new.data, FOLLOW)


def _network(widths: list[int]) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    optimiser.step()
