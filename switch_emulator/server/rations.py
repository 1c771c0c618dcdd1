"""Which groups get grants. Only grants cost the switch by the burst, so only they are rationed."""

from dataclasses import dataclass

FIRST_LIMIT, LEAST_LIMIT = 512, 64
"""Transfers under grants. At an iteration a second, the first take about half of a core."""

BUSY, IDLE = 0.55, 0.45
"""Of a core, spent on agents' messages. Above the first, grants begin to queue."""

CUT, GROWTH = 0.85, 1.05
"""Of the limit, for each reading of the load."""

KEPT = 1.25
"""A group that has grants loses them only to one that is worth this much more."""

Names = tuple[str, ...]


@dataclass
class _Claim:
    value: float
    transfers: int
    is_met: bool = False


class Rations:
    def __init__(self) -> None:
        self._limit: float = FIRST_LIMIT
        self._used = 0
        self._claims: dict[Names, _Claim] = {}
        self._group_of: dict[str, Names] = {}

    @property
    def denied(self) -> int:
        """Jobs."""
        return sum(len(group) for group, claim in self._claims.items() if not claim.is_met)

    def denies(self, group: Names) -> bool:
        return group in self._claims and not self._claims[group].is_met

    def ask(self, group: Names, value: float, transfers: int) -> bool:
        had_grants = group in self._claims and self._claims[group].is_met
        for name in group:
            self.withdraw(name)
        is_met = had_grants or not self._used or self._used + transfers <= self._limit
        self._claims[group] = _Claim(value, transfers, is_met)
        self._group_of |= dict.fromkeys(group, group)
        self._used += transfers * is_met
        return is_met

    def withdraw(self, name: str) -> None:
        """For the job's whole group."""
        if group := self._group_of.get(name):
            claim = self._claims.pop(group)
            self._used -= claim.transfers * claim.is_met
            for member in group:
                del self._group_of[member]

    def follow_load(self, load: float) -> list[str]:
        """Given the share of a core that messages take. Returns jobs whose lot has changed."""
        if load > BUSY:
            self._limit = max(LEAST_LIMIT, min(self._limit, self._used) * CUT)
        elif load < IDLE and self.denied:
            self._limit *= GROWTH

        def worth(group: Names) -> float:
            claim = self._claims[group]
            return claim.value / claim.transfers * (KEPT if claim.is_met else 1.0)

        changed, self._used = [], 0
        for group in sorted(self._claims, key=worth, reverse=True):
            claim = self._claims[group]
            is_met = self._used + claim.transfers <= self._limit or not (self._used or load > BUSY)
            if is_met != claim.is_met:
                claim.is_met = is_met
                changed.append(group[0])
            self._used += claim.transfers * is_met
        return changed
