"""All that an agent does with no datapath: it shows the RDMA jobs that the counters show."""

import asyncio
import time

from ccp_agent.control import SwitchClient
from ccp_agent.discovery import REFRESH_S
from ccp_agent.host import Nics
from ccp_agent.identity import STRANGER, Identity, Processes
from ccp_agent.progress import UPDATE_S
from ccp_agent.shaping.counted import CountedJobs
from ccp_agent.shaping.jobs import Jobs
from mlcc.model import Job


class SeenJobs:
    def __init__(self, jobs: Jobs, nics: Nics, processes: Processes, client: SwitchClient) -> None:
        self.counted = CountedJobs(jobs, nics, self._identify)
        self._jobs, self._nics, self._processes, self._client = jobs, nics, processes, client
        self._pods: set[str] = set()
        self._has_jobs = asyncio.Event()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.counted.serve(self._has_jobs.set))
            tasks.create_task(self._keep_fresh())
            while self._jobs.by_number or await self._has_jobs.wait():
                self._has_jobs.clear()
                await asyncio.sleep(UPDATE_S)
                self._jobs.update(time.monotonic())

    def _identify(self, pid: int) -> tuple[Identity | None, Job | None]:
        if (pod := self._processes.pod_of(pid)) and self._processes.pods.is_stale(pod):
            self._pods.add(pod)
        identity = self._processes.identify(pid)
        return identity, identity.job if identity and identity.doubt != STRANGER else None

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_S)
            self._nics.refresh()
            self._client.update_hello()
            for job in self._jobs.by_number.values():
                job.see_sockets(time.monotonic(), {})
            if pods := self._pods:
                self._pods = set()
                await self._processes.pods.refresh(pods)
