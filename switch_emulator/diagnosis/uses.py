"""Tells what else the links carried during a job's windows, which lie some seconds in the past."""

from collections.abc import Iterator

from switch_emulator.diagnosis.evidence import Evidence, Use

UNLISTED = 0.35
"""A host's flows may lack this share of its bytes only because they are counted a moment apart."""


class RecentUses:
    def __init__(self) -> None:
        self._seen: dict[Use, tuple[float, Use]] = {}  # by all but the rate

    def during(self, now: float, evidence: Evidence) -> list[Use]:
        """Those of now, and those that have ended since the windows began."""
        start = min(window.end - window.seconds for window in evidence.windows.values())
        current = {use._replace(rate=0): (now, use) for use in evidence.uses}
        self._seen = {
            key: (at, use)
            for key, (at, use) in self._seen.items()
            if at > start and key not in current
        }
        ended = [use for _, use in self._seen.values()]
        self._seen |= current
        return [*evidence.uses, *ended, *_young_uploads(evidence)]


def _young_uploads(evidence: Evidence) -> Iterator[Use]:
    """For its first seconds, a checkpoint shows only among its host's bytes."""
    for host, window in evidence.windows.items():
        unlisted = window.size - sum(flow.size for flow in window.flows)
        if unlisted > UNLISTED * window.size:
            for link in {flow.links[0] for flow in window.flows if flow.links}:
                yield Use(link, unlisted / window.seconds, host=host, is_own=True)
