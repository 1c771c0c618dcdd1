"""A transfer's end of the loop: the datapath's reports become demands, and grants its ceiling."""

import asyncio
import math
import time
from collections.abc import Callable
from operator import sub
from typing import NamedTuple

from ccp_agent.control import SwitchClient
from ccp_agent.paths import Path
from ccp_agent.progress import SUMMARY_S, JobMonitor, TransferMonitor
from ccp_agent.shaping.datapaths import KernelJobs
from mlcc.model import EVERYONE, Carrier, Grant, Job, Progress
from mlcc.rpc import MAX_RATE, switch_pb2

PACED_INTERVAL_S, SUMMARY_INTERVAL_S = 0.02, 0.1
"""How often the datapath reports progress: with a ceiling, and without, when little hangs on it."""

STALL_S = 0.15
"""A busy transfer whose report is this late gets no ACKs: its peer is not reading, or is gone."""

RESTING_S, BUSY_SHARE = 2.0, 0.8
"""Sockets that outlasted their job's silences rejoin its exchange once they are busy for less than
this share of such a time. A lossy or slow link can make an exchange look like an upload."""

MIN_BYTES = 1 << 17
"""A transfer that has carried less may be a job's control traffic, and is not reported."""


class Route(NamedTuple):
    job: Job
    destination: str
    outlasted: bool
    """Its sockets have stayed busy through their job's silences, or are named as background."""
    nic: str = ""
    path: Path = Path()
    carrier: Carrier = Carrier.TCP

    @property
    def takes_grants(self) -> bool:
        return self.destination != EVERYONE and not self.carrier.is_rdma


class Sums(NamedTuple):
    """As in `FlowTotals` of proto/switch.proto."""

    sending: float = 0.0
    queued: float = 0.0
    local: float = 0.0
    resent: float = 0.0


class Transfer:
    def __init__(
        self,
        route: Route,
        numbers: tuple[int, int],
        payload_share: float,
        job: JobMonitor,
        ends: tuple[KernelJobs, SwitchClient],
        on_side_changed: Callable[["Transfer"], None],
    ) -> None:
        """`numbers` are its own in the datapath, which are reused, and towards the switch."""
        self.route = route
        self.number, self.id = numbers
        self.payload_share = payload_share
        self.sids: set[int] = set()
        self.pids: set[int] = set()
        """That have held its sockets, and are not known to have exited."""
        self.announced = False
        self.wish = False, 0
        """What was last asked for its sockets: to be taken, and a mark for their ACKs."""
        self.carried = self.position = 0
        """Its own bytes, and its job's as last heard."""
        self.sums = Sums()
        self._first_sums: Sums | None = None
        self.heard_at = self.used_at = time.monotonic()
        self._judged = self.heard_at, 0.0  # when, and its time sending by then
        self._job = job
        self._monitor = TransferMonitor(job)
        self._datapath, self._client = ends
        self._on_side_changed = on_side_changed
        self._grant = Grant()
        self._takes_grants = route.takes_grants
        self._acked: int | None = None
        self._was_busy = self._was_paced = False
        self._demand_at, self._first_heard_at = 0.0, -math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._client.open_transfer(self.id, self._on_grant)
        self._apply_grant()

    @property
    def is_side(self) -> bool:
        return self.route.outlasted or self._grant.side

    @property
    def has_period(self) -> bool:
        return bool(self._job.shares.of(self._monitor))

    def is_starting(self, now: float) -> bool:
        """Its job's bursts may hold bytes of it, of which the switch has not heard."""
        is_new = now - self._first_heard_at < 2 * SUMMARY_INTERVAL_S
        return not self.announced and (is_new or self.carried >= MIN_BYTES)

    def has_rested(self, now: float) -> bool:
        """Call this every UPDATE_S."""
        at, sending_s = self._judged
        if now - at < RESTING_S:
            return False
        self._judged = now, self.sums.sending
        return self.sums.sending - sending_s < BUSY_SHARE * (now - at)

    def close(self) -> None:
        self._job.shares.forget(self._monitor)
        self._client.close_transfer(self.id)
        if self._timer:
            self._timer.cancel()

    def take_grants(self, wanted: bool) -> None:
        wanted = wanted and self.route.takes_grants
        if wanted != self._takes_grants:
            self._takes_grants = not self._takes_grants
            self._apply_grant()
            self._send(self._monitor.progress(time.monotonic()))

    def on_progress(self, now: float, acked: int, position: int, busy: bool) -> None:
        if self._acked is None:  # its number has had other users
            self._acked, self._first_heard_at = acked, now
        size = acked - self._acked
        self._acked, self.heard_at, self._was_busy = acked, now, busy
        self.carried, self.position = self.carried + size, position
        # An unpaced transfer's reports are only samples, so each says that it is sending.
        progress = self._monitor.observe(now, size, position, busy or not self.is_paced)
        if self._takes_grants:
            self._send(progress)
        self._arm_timer()

    def on_sums(self, sums: Sums) -> None:
        """They run on from those of its number's earlier users."""
        self._first_sums = self._first_sums or sums
        self.sums = Sums(*map(sub, sums, self._first_sums))

    def update(self, now: float) -> None:
        """Call this every UPDATE_S."""
        interval_s = PACED_INTERVAL_S if self.is_paced else SUMMARY_INTERVAL_S
        if self._monitor.active and now - self.heard_at > interval_s + STALL_S:
            self._send(self._monitor.stop(now))  # it gives up the turn that it cannot use
        elif self.is_paced or not self.announced or now - self._demand_at >= SUMMARY_S:
            self._send(self._monitor.update(now))

    @property
    def is_paced(self) -> bool:
        return self._takes_grants and self._grant.rate != math.inf

    def _expire(self) -> None:
        self._timer = None
        self._send(self._monitor.expire(time.monotonic()))
        self._arm_timer()

    def _arm_timer(self) -> None:
        if self._monitor.deadline is not None and self._timer is None:
            self._timer = asyncio.get_running_loop().call_at(self._monitor.deadline, self._expire)

    def _on_grant(self, grant: Grant) -> None:
        was_side, self._grant = self.is_side, grant
        self._apply_grant()
        if self.is_side != was_side:
            self._job.shares.forget(self._monitor)
            self._monitor = TransferMonitor(JobMonitor() if self.is_side else self._job)
            self._on_side_changed(self)

    def _apply_grant(self) -> None:
        if self.is_paced and not self._was_paced and self._monitor.active:
            # It may have stopped unreported, and would keep a turn that it cannot use.
            self._monitor.deadline = time.monotonic() + 1.5 * PACED_INTERVAL_S * self._was_busy
            self._arm_timer()
        self._was_paced = self.is_paced
        if self.is_paced:
            grant = self._grant._replace(rate=self._grant.rate * self.payload_share)
            self._datapath.set_grant(self.number, grant, PACED_INTERVAL_S, urgent=True)
        else:
            self._datapath.set_grant(self.number, Grant(), SUMMARY_INTERVAL_S, urgent=False)

    def _send(self, progress: Progress | None) -> None:
        if progress is None or self.carried < MIN_BYTES:
            return
        self.announced, self._demand_at = True, time.monotonic()
        job = self.route.job
        self._client.send_demand(
            switch_pb2.Demand(
                id=self.id,
                job=job.name,
                user=job.user,
                destination=self.route.destination,
                weight=job.weight,
                sockets=len(self.sids),
                active=progress.active,
                sent=progress.sent,
                rate=min(progress.rate, MAX_RATE),
                volume=progress.volume,
                period=progress.period_s,
                gap=progress.gap_s,
                summary=not self._takes_grants,
                side=self.route.outlasted,
                is_endless=self._job.is_endless(self.heard_at),
                nic=self.route.nic,
                path=self.route.path.spine,
                movable=self.route.path.is_movable,
                carrier=self.route.carrier.value,  # type: ignore[arg-type]
            )
        )
