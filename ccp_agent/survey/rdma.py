"""Finds the RDMA that a NIC has carried and that no job's verbs library has reported."""

from collections import Counter
from collections.abc import Callable

from ccp_agent.host import Nics, RdmaCounts, rdma_counts

Sizes = Counter[tuple[str, bool]]
"""Bytes on the wire, by NIC and by whether they came in."""

MARGIN = 1.1
"""For what jobs' counts leave out: acknowledgements, short packets and control queue pairs."""


class RdmaSurvey:
    def __init__(self, nics: Nics, followed: Callable[[], Sizes]) -> None:
        self._nics, self._followed = nics, followed
        self._before = self._latest = RdmaCounts(Counter(), Counter()), Sizes()

    def read(self) -> None:
        self._before, self._latest = self._latest, (rdma_counts(self._nics), self._followed())

    def split(self, unseen: Sizes) -> tuple[Sizes, Sizes]:
        """Between the last two readings: what of `unseen` was no RDMA, and the RDMA of no job."""
        (old, old_followed), (new, followed) = self._before, self._latest
        in_software = unseen & (new.software - old.software)
        explained = Sizes({key: round(n * MARGIN) for key, n in (followed - old_followed).items()})
        return unseen - in_software, (new.hardware - old.hardware) + in_software - explained
