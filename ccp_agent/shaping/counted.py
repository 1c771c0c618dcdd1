"""Follows RDMA by the ports' counters: their trouble, and the jobs that no library reports.

The kernel lists the processes that hold queue pairs on each port. Where all are of one job, the
port's bytes are that job's. They are taken to go evenly to its other hosts.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from ccp_agent.host import Nics, RdmaPort, queue_pair_holders, rdma_ports
from ccp_agent.identity import Identity
from ccp_agent.progress import UPDATE_S
from ccp_agent.rdma import Span
from ccp_agent.shaping.jobs import Jobs
from ccp_agent.shaping.transfer import MIN_BYTES, Route, Sums, Transfer
from mlcc.model import EVERYONE, Carrier, Job
from mlcc.rpc import Metric

SCAN_S, SAMPLE_S = 1.0, 0.01
"""Between lists of the queue pairs, and readings of a counter. A shorter silence is missed."""
SENDING_BYTES, SENDING_SHARE, FADING = 4096, 0.03, 0.999
"""A sample with less, or less than this share of the largest lately, is of ACKs and credits."""
PACKET_BYTES = 4096
"""That a retransmission is taken to cost. No counter tells how much was sent again."""
PAYLOAD_SHARE = 0.98
"""At the MTU that RoCE fabrics use. The counters have headers too."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Counted:
    transfer: Transfer
    count: int
    read_at: float
    largest: float = 0.0


class CountedJobs:
    def __init__(
        self, jobs: Jobs, nics: Nics, identify: Callable[[int], tuple[Identity | None, Job | None]]
    ) -> None:
        self.nics = nics
        self.carried = Counter[tuple[str, bool]]()
        """Jobs' bytes on the wire, by NIC and by whether they came in."""
        self._jobs, self._identify = jobs, identify
        self._counted: dict[RdmaPort, _Counted] = {}
        self._sent: dict[RdmaPort, int] = {}
        self._events: dict[RdmaPort, Counter[str]] = {}
        self._resent_shares: dict[str, float] = {}  # by NIC, in the latest scan
        self._congested: set[str] = set()

    def note(self, transfer: Transfer, size: int, sending_s: float) -> None:
        """Of any RDMA transfer. Each gets its part of the trouble that its NIC has had lately."""
        nic, pulls = transfer.route.nic, transfer.route.carrier is Carrier.READS
        self.carried[nic, pulls] += round(size / transfer.payload_share)
        sums, resent = transfer.sums, size * self._resent_shares.get(nic, 0.0)
        queued_s = sending_s * (nic in self._congested)
        transfer.sums = Sums(
            sums.sending + sending_s, sums.queued + queued_s, 0, sums.resent + resent
        )

    def measure(self) -> list[Metric]:
        samples = [
            ({"port": port.name, "nic": port.nic, "event": event}, count)
            for port, events in self._events.items()
            for event, count in events.items()
        ]
        return [Metric("mlcc_agent_rdma_events_total", "As the port's driver counts them", samples)]

    async def serve(self, on_job: Callable[[], None]) -> None:
        while True:
            self._scan(await asyncio.to_thread(self._read_ports))
            until = time.monotonic() + SCAN_S
            while self._counted and time.monotonic() < until:
                on_job()
                self._add_samples(await asyncio.to_thread(_sample, list(self._counted)))
            await asyncio.sleep(max(until - time.monotonic(), 0))

    def _read_ports(self) -> dict[RdmaPort, tuple[int, Counter[str], set[int]]]:
        try:
            holders = queue_pair_holders() if (ports := rdma_ports(self.nics)) else {}
            return {p: (p.sent(), p.events(), holders.get(p.name, set())) for p in ports}
        except OSError as error:  # a device has gone meanwhile
            log.debug("the RDMA ports cannot be read: %s", error)
            return {}

    def _scan(self, ports: dict[RdmaPort, tuple[int, Counter[str], set[int]]]) -> None:
        self._resent_shares, self._congested = {}, set()
        for port in self._counted.keys() - ports.keys():
            self._drop(port)
        for port, (sent, events, pids) in ports.items():
            size, new = sent - self._sent.get(port, sent), events - self._events.get(port, events)
            if size > 0:
                self._resent_shares[port.nic] = min(new["retransmission"] * PACKET_BYTES / size, 1)
            if new["congestion"] or new["pause"]:
                self._congested.add(port.nic)
            self._follow(port, pids, sent, has_sent=size >= MIN_BYTES)
        self._sent = {port: sent for port, (sent, *_) in ports.items()}
        self._events = {port: events for port, (_, events, _) in ports.items()}

    def _follow(self, port: RdmaPort, pids: Collection[int], sent: int, *, has_sent: bool) -> None:
        if not (has_sent or port in self._counted):
            return
        owners = {pid: self._identify(pid) for pid in pids}
        jobs = {job for _, job in owners.values()}
        job = jobs.pop() if len(jobs) == 1 else None
        steered = job and self._jobs.find(job.user, job.name)
        if steered and any(r.carrier in (Carrier.WRITES, Carrier.READS) for r in steered.transfers):
            job = None  # its library reports it
        if port in self._counted and self._counted[port].transfer.route.job != job:
            self._drop(port)
        if job is None:
            return
        route = Route(job, EVERYONE, False, port.nic, carrier=Carrier.COUNTED)
        for pid, (identity, _) in owners.items():
            transfer = self._jobs.add_socket(hash(port), pid, route, PAYLOAD_SHARE)
            if transfer and identity and (steered := self._jobs.find(job.user, job.name)):
                steered.note(identity)
                if not transfer.carried:  # its count starts from nothing
                    transfer.on_progress(time.monotonic(), 0, 0, False)
                self._counted.setdefault(port, _Counted(transfer, sent, time.monotonic()))

    def _drop(self, port: RdmaPort) -> None:
        (transfer := self._counted.pop(port).transfer).sids.discard(hash(port))
        if not transfer.sids:
            transfer.pids.clear()  # which ends it

    def _add_samples(self, samples: list[tuple[RdmaPort, float, int]]) -> None:
        spans: dict[Transfer, list[Span]] = {}
        for port, at, count in samples:
            own = self._counted[port]
            size = round(max(count - own.count, 0) * PAYLOAD_SHARE)
            own.largest = max(size, own.largest * FADING)
            if size > max(SENDING_BYTES, SENDING_SHARE * own.largest):
                spans.setdefault(own.transfer, []).append(Span(own.read_at, at, size))
                self.note(own.transfer, size, at - own.read_at)
            own.count, own.read_at = count, at
        now, by_job = time.monotonic(), dict[Job, list[Transfer]]()
        for transfer in spans:
            by_job.setdefault(transfer.route.job, []).append(transfer)
        for job, transfers in by_job.items():
            if (steered := self._jobs.find(job.user, job.name)) and steered.rdma:
                steered.add_spans(now, [span for transfer in transfers for span in spans[transfer]])
                for transfer in transfers:
                    size = transfer.carried + sum(span.size for span in spans[transfer])
                    transfer.on_progress(now, size, steered.rdma.position, True)


def _sample(ports: list[RdmaPort]) -> list[tuple[RdmaPort, float, int]]:
    """For UPDATE_S. A NIC can take a millisecond to answer, so this belongs in a thread."""
    samples = []
    for _ in range(round(UPDATE_S / SAMPLE_S)):
        time.sleep(SAMPLE_S)
        now = time.monotonic()
        samples += [(port, now, count) for port in ports if (count := port.sent())]
    return samples
