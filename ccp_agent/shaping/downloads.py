"""Holds jobs' downloads as background traffic, by their sockets' receive windows.

The survey finds sockets that only receive. The switch hears of each job's senders once, and says
which of them are outside the job. From then on, those are reported while they last.
"""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ccp_agent.control import SwitchClient
from ccp_agent.discovery import Owner
from ccp_agent.host import namespace_of
from ccp_agent.native import DatapathError, Receiver
from ccp_agent.progress import SUMMARY_S
from ccp_agent.shaping.jobs import Jobs
from mlcc.model import MAX_PEERS, Grant, Job, Traffic
from mlcc.rpc import MAX_RATE, switch_pb2

MIN_RATE = 1_000_000
"""Bytes per second from one sender. Less is not worth holding."""

ACTIVE_S, KEEP_S = 3.0, 30.0
"""After its last bytes, a download is under way for the first, and is kept for the second."""

log = logging.getLogger(__name__)


class _Source(NamedTuple):
    job: Job
    peer: str
    nic: str
    is_background: bool

    @classmethod
    def of(cls, owner: Owner) -> "_Source":
        return cls(owner.job, str(owner.peer), owner.egress.nic, owner.identity.is_background)


@dataclass(eq=False)
class _Download:
    id: int
    is_outside: bool = False
    """As the switch says."""
    is_held: bool = False
    """It is outside, and meets some job."""
    rate: float = 0.0
    seen_at: float = 0.0
    sockets: dict[int, Owner] = field(default_factory=dict)
    """By cookie."""


class Downloads:
    def __init__(self, jobs: Jobs, client: SwitchClient, load: Callable[[], Receiver]) -> None:
        self.problem = ""
        self._jobs, self._client, self._load = jobs, client, load
        self._downloads: dict[_Source, _Download] = {}
        self._receiver: Receiver | None = None
        self._links: dict[tuple[int, int], int] = {}  # descriptors, by namespace and device
        self._held: dict[int, tuple[int, int]] = {}  # the same keys, by cookie
        self._reported_at = 0.0

    def see(self, now: float, rates: Mapping[Owner, float]) -> None:
        """What sockets that only receive have got lately."""
        by_source: dict[_Source, dict[Owner, float]] = {}
        for owner, rate in rates.items():
            by_source.setdefault(_Source.of(owner), {})[owner] = rate
        for source, own in by_source.items():
            is_new = source not in self._downloads
            if is_new and (sum(own.values()) < MIN_RATE or not self._may_be_outside(source)):
                continue
            download = self._downloads.get(source) or self._open(source)
            download.rate, download.seen_at = sum(own.values()), now
            for owner in own:
                self.add_socket(owner)
            if is_new:
                self._report(source, active=True)

    def add_socket(self, owner: Owner) -> None:
        """One to a known store is held from its start."""
        if download := self._downloads.get(_Source.of(owner)):
            download.sockets[owner.cookie] = owner
            if download.is_held:
                self._hold(owner)

    def remove_socket(self, owner: Owner) -> None:
        if download := self._downloads.get(_Source.of(owner)):
            download.sockets.pop(owner.cookie, None)
            self._release([owner.cookie])

    def update(self, now: float) -> None:
        """Call this every UPDATE_S."""
        is_due = now - self._reported_at >= SUMMARY_S
        self._reported_at = now if is_due else self._reported_at
        for source, download in list(self._downloads.items()):
            job = self._jobs.find(source.job.user, source.job.name)
            if job is None or now - download.seen_at > KEEP_S:
                self._release(self._downloads.pop(source).sockets)
                self._client.close_transfer(download.id)
                continue
            self._set_held(download, download.is_outside and bool(job.plan.downloads.rate))
            if is_due and download.is_outside and download.rate:
                download.rate *= now - download.seen_at < ACTIVE_S
                self._report(source, active=bool(download.rate))

    def _may_be_outside(self, source: _Source) -> bool:
        """The switch would only say no to each of a wide job's own ranks."""
        job = self._jobs.find(source.job.user, source.job.name)
        if job is None or source.is_background:
            return job is not None
        refused = sum(s.job == source.job and not d.is_outside for s, d in self._downloads.items())
        return refused < MAX_PEERS and not job.exchanges_with(source.peer)

    def _open(self, source: _Source) -> _Download:
        def on_grant(grant: Grant) -> None:
            download.is_outside = grant.side

        download = self._downloads[source] = _Download(self._jobs.new_id())
        self._client.open_transfer(download.id, on_grant)
        return download

    def _set_held(self, download: _Download, wanted: bool) -> None:
        was_held, download.is_held = download.is_held, wanted
        if was_held and not wanted:
            self._release(download.sockets)
        for owner in download.sockets.values() if wanted and not was_held else ():
            self._hold(owner)

    def _report(self, source: _Source, *, active: bool) -> None:
        download = self._downloads[source]
        self._client.send_demand(
            switch_pb2.Demand(
                id=download.id,
                job=source.job.name,
                user=source.job.user,
                destination=source.peer,
                weight=source.job.weight,
                sockets=len(download.sockets),
                active=active,
                rate=min(download.rate, MAX_RATE),
                summary=True,
                side=source.is_background,
                nic=source.nic,
                carrier=switch_pb2.DOWNLOAD,
            )
        )

    def _hold(self, owner: Owner) -> None:
        job = self._jobs.find(owner.job.user, owner.job.name)
        if job is None or owner.cookie in self._held or self.problem:
            return
        try:
            self._receiver = self._receiver or self._load()
            with namespace_of(owner.handle.pid) as namespace:
                if (key := (os.fstat(namespace).st_ino, owner.device)) not in self._links:
                    self._links[key] = self._receiver.attach(namespace, owner.device)
            self._held[owner.cookie] = key
            self._receiver.hold(owner.cookie, job.number + Traffic.DOWNLOADS)
        except DatapathError as error:
            log.debug("%s", error)
            self.problem = "downloads are not held; that needs the eBPF datapath and Linux 6.6"
        except PermissionError:
            self.problem = "downloads are not held; that needs CAP_NET_ADMIN and CAP_SYS_ADMIN"
        except OSError as error:  # its process or its device may have gone
            log.debug("a download of job %r is not held: %s", owner.job.name, error)

    def _release(self, cookies: Collection[int]) -> None:
        for cookie in cookies:
            if self._held.pop(cookie, None) and self._receiver:
                self._receiver.release(cookie)
        for key in self._links.keys() - self._held.values():
            os.close(self._links.pop(key))
