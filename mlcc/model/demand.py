"""What an agent knows of a job's traffic. This is all that a scheduler gets to see."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from mlcc.model.job import JobName
from mlcc.model.phases import Phases
from mlcc.model.topology import EVERYONE


class Carrier(IntEnum):
    """As in proto/switch.proto."""

    TCP = 0
    WRITES = 1
    """RDMA writes and sends."""
    READS = 2
    """RDMA reads, whose bytes go from the transfer's destination to its source."""
    DOWNLOAD = 3
    """TCP whose bytes do so."""
    COUNTED = 4
    """RDMA that is known only from its NIC's counters."""

    @property
    def is_rdma(self) -> bool:
        return self in (Carrier.WRITES, Carrier.READS, Carrier.COUNTED)


class Transfer(NamedTuple):
    """All that one job sends from one host to another, over any number of sockets."""

    job: JobName
    src: str
    dst: str
    serial: int = 0
    """Tells apart the transfers to different addresses of one host."""
    nics: tuple[str, str] = ("", "")
    """At each end. A host's main one has no name."""
    path: int = 0
    """Of those between its racks; 0 if there is only one, or it is not known."""
    carrier: Carrier = Carrier.TCP

    @property
    def way(self) -> tuple[str, str, tuple[str, str], int]:
        """That its bytes take, for `Topology.path`."""
        if self.carrier in (Carrier.READS, Carrier.DOWNLOAD) and self.dst != EVERYONE:
            return self.dst, self.src, (self.nics[1], self.nics[0]), self.path
        return self.src, self.dst, self.nics, self.path


@dataclass(frozen=True, slots=True)
class Progress:
    """Where a transfer stands. Bytes are TCP payload; links also carry about 4.5% of headers."""

    active: bool
    """It has bytes waiting to be sent."""
    sent: int = 0
    """Bytes acknowledged in the current iteration; 0 between iterations."""
    rate: float = 0.0
    """Bytes per second since the previous message; 0 when it has just started or stopped."""
    volume: int = 0
    """Bytes expected of this iteration; 0 while unknown, and for traffic with no steady period."""
    period_s: float = 0.0
    """From one iteration's first byte to the next one's, lately; 0 when `volume` is."""
    gap_s: float = 0.0
    """From one iteration's last byte to the next one's first, lately; 0 when `volume` is."""


@dataclass(frozen=True, slots=True)
class Demand:
    transfer: Transfer
    progress: Progress
    weight: float = 1.0
    sockets: int = 1
    summary: bool = False
    """Its starts and stops are not reported, so it takes no grants."""
    side: bool = False
    """It is no part of the job's exchange: an upload, say."""
    is_endless: bool = False
    """Its job shows no period, and has sent from this host for seconds on end."""


@dataclass(frozen=True, slots=True)
class JobReport:
    """What one host has learned of a job."""

    job: JobName
    host: str
    phases: Phases | None
    period_s: float = 0.0
    """0 until the phases have held for a while."""
