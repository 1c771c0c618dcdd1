"""This host's jobs and their transfers, by the numbers that they have in the datapath."""

import heapq
import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ccp_agent.control import SwitchClient
from ccp_agent.identity import has_exited
from ccp_agent.native import MAX_JOBS
from ccp_agent.progress import JobMonitor
from ccp_agent.shaping.datapaths import KernelJobs
from ccp_agent.shaping.job import SteeredJob
from ccp_agent.shaping.transfer import Route, Transfer
from mlcc.model import Job, Plan, Traffic
from mlcc.rpc import MAX_TRANSFERS

KEEP_S = 30.0
"""A transfer outlives its sockets while their process runs, so that a job that reconnects every
iteration is learned too."""

NUMBERS_PER_JOB = 4
"""One for each kind of `Traffic`, up to a power of two."""

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, datapath: KernelJobs, client: SwitchClient) -> None:
        self.by_number: dict[int, SteeredJob] = {}
        self.transfers: dict[int, Transfer] = {}
        self._by_name: dict[tuple[int, str], SteeredJob] = {}
        self._datapath = datapath
        self._client = client
        self._free_jobs = list(range(0, MAX_JOBS, NUMBERS_PER_JOB))
        self._free_transfers = list(range(MAX_TRANSFERS))
        self._ids = itertools.count(1)

    def find(self, user: int, name: str) -> SteeredJob | None:
        return self._by_name.get((user, name))

    def new_id(self) -> int:
        """Of a transfer, towards the switch."""
        return next(self._ids)

    def add_socket(self, sid: int, pid: int, route: Route, payload_share: float) -> Transfer | None:
        """None if the datapath has no room for its job or its transfer."""
        job = self.find(route.job.user, route.job.name)
        route = job.merge(route) if job else route
        if job is None or route not in job.transfers:
            if not self._free_transfers or not (job or self._free_jobs):
                log.warning("job %r is not scheduled: the host has too many", route.job.name)
                return None
            job = job or self._add_job(route.job)
            self._add_transfer(job, route, payload_share)
        transfer = job.transfers[route]
        if all(pid not in each.pids for each in job.transfers.values()):
            job.monitor.spans.interrupt(time.monotonic())
        transfer.sids.add(sid)
        transfer.pids.add(pid)
        self._join(transfer, {sid})
        return transfer

    @contextmanager
    def replacing(self, transfer: Transfer) -> Iterator[None]:
        """Its sockets must join again meanwhile. They get a new transfer, on the same route."""
        del self._by_name[transfer.route.job.user, transfer.route.job.name].transfers[
            transfer.route
        ]
        yield
        self._close(transfer)

    def update(self, now: float) -> list[Job]:
        """Call this every UPDATE_S. Returns the jobs that have ended."""
        ended, exited = [], cache(has_exited)
        for job in list(self.by_number.values()):
            job.update(now)
            for transfer in list(job.transfers.values()):
                if transfer.sids:
                    transfer.used_at = now
                    continue
                transfer.pids = {pid for pid in transfer.pids if not exited(pid)}
                if now - transfer.used_at > KEEP_S or not transfer.pids:
                    self._close(job.transfers.pop(transfer.route))
                    job.use_rdma(any(route.carrier for route in job.transfers), now)
            if not job.transfers:
                del self.by_number[job.number], self._by_name[job.job.user, job.job.name]
                job.follow(Plan())
                heapq.heappush(self._free_jobs, job.number)
                self._client.close_job(job.job)
                ended.append(job.job)
        return ended

    def _close(self, transfer: Transfer) -> None:
        transfer.close()
        del self.transfers[transfer.number]
        heapq.heappush(self._free_transfers, transfer.number)

    def _add_job(self, job: Job) -> SteeredJob:
        number = heapq.heappop(self._free_jobs)
        steered = SteeredJob(job, number, self._datapath, self._client)
        self.by_number[number] = self._by_name[job.user, job.name] = steered
        return steered

    def _add_transfer(self, job: SteeredJob, route: Route, payload_share: float) -> None:
        kind = "has side traffic" if route.outlasted else "sends"
        log.info("job %r %s to %s", route.job.name, kind, route.destination)
        number = heapq.heappop(self._free_transfers)
        job.use_rdma(bool(job.rdma or route.carrier), time.monotonic())
        job.transfers[route] = self.transfers[number] = Transfer(
            route,
            (number, self.new_id()),
            payload_share,
            JobMonitor() if route.outlasted else job.monitor,
            (self._datapath, self._client),
            lambda transfer: self._join(transfer, transfer.sids),
        )

    def _join(self, transfer: Transfer, sids: set[int]) -> None:
        job = self._by_name[transfer.route.job.user, transfer.route.job.name]
        number = job.number + (Traffic.UPLOADS if transfer.is_side else Traffic.EXCHANGE)
        for sid in () if transfer.route.carrier else sids:
            self._datapath.join(sid, number, transfer.number)
