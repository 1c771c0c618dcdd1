"""No ceilings: TCP shares each link, evenly per socket at best."""

from collections.abc import Sequence

from switch_emulator._policy import Capacity, Policy, Rates
from switch_emulator._state import JobState


class Fair(Policy):
    paces = False

    def allocate(self, now: float, jobs: Sequence[JobState], links: Capacity) -> Rates:
        return {}
