"""All that a job is judged on, and what can be suspected. Sizes and rates are of payload."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from mlcc.model import Link


class Process(NamedTuple):
    pid: int = 0
    """0 if it is not known which of a host's processes is meant."""
    program: str = ""


class Flow(NamedTuple):
    """What a host has sent to one peer."""

    peer: str
    links: Sequence[Link]
    size: float
    sending_s: float
    """For which it had bytes to deliver."""
    queued_s: float
    """Of that, the time for which its packets met a queue."""
    resent: float
    local_s: float = 0.0
    """Of `queued_s`, the time for which that queue was its own NIC's."""


class Window(NamedTuple):
    """A few whole iterations of a job on one host."""

    end: float
    seconds: float
    size: float
    iterations: float
    sending_s: float
    paused_s: float
    """In which it neither sent nor took in bulk data, and which ended with a write of its own."""
    paused_squares: float
    """The sum of those pauses' squares."""
    unhindered_s: float
    """What `sending_s` would be if all bursts were as fast as the faster ones of their size."""
    flows: Sequence[Flow]
    process: Process = Process()

    @property
    def cost_s(self) -> float:
        """Of a byte. Contention changes no iteration's bytes, so this follows the period."""
        return self.seconds / self.size

    @property
    def paused(self) -> float:
        return self.paused_s / self.seconds

    @property
    def pause_s(self) -> float:
        """The length of the pause that a moment of pausing falls in, on average."""
        return self.paused_squares / self.paused_s if self.paused_s else 0.0


class Stall(NamedTuple):
    """A host on which a job has stopped making progress."""

    since: float
    unanswered_s: float = 0.0
    """How long after its last write it last heard from a peer."""
    process: Process = Process()
    is_stopped: bool = False
    """By a signal or a debugger."""
    is_working: bool = False
    """It computes, reads or writes."""
    undelivered: Sequence[str] = ()
    """The peers to which it keeps retransmitting."""
    has_unread: bool = False


class Use(NamedTuple):
    """Traffic on a link, beside the exchange of the job that is judged."""

    link: Link
    rate: float
    job: str = ""
    program: str = ""
    host: str = ""
    is_exchange: bool = False
    is_own: bool = False
    """It is the job's own upload or download."""


class Evidence(NamedTuple):
    windows: Mapping[str, Window]
    stalls: Mapping[str, Stall]
    """Both by host."""
    rates: Mapping[Link, float]
    """That the job's links should have."""
    uses: Sequence[Use]
    has_topology: bool = True


class Cause(StrEnum):
    NEIGHBOUR = "neighbour"
    OTHER_TRAFFIC = "other-traffic"
    LOSS = "loss"
    SLOW_LINK = "slow-link"
    STRAGGLER = "straggler"
    HANG = "hang"
    UNKNOWN = "unknown"


class Suspect(NamedTuple):
    cause: Cause
    cost: float
    """As a share of the job's time."""
    host: str = ""
    link: Link = ""
    job: str = ""
    process: Process = Process()
    alternatives: Sequence[str] = ()
    """Other links, or other hosts, that fit the evidence as well."""
    seen: float = 0.0
    expected: float = 0.0
    """Both are the evidence, in the unit that wording.py gives for the cause."""

    @property
    def key(self) -> tuple[Cause, str, str]:
        """Suspects with the same one are the same fault."""
        culprit = self.job or self.process.program
        if self.cause in (Cause.NEIGHBOUR, Cause.OTHER_TRAFFIC) and culprit:
            return self.cause, culprit, ""
        return self.cause, self.host, cable_of(self.link)


def cable_of(link: Link) -> str:
    """The name that a link shares with its opposite."""
    return link.rpartition("/")[0]
