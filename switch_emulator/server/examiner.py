"""Has each job examined in turn, with what other switches know of it, and keeps the results."""

import asyncio
import time
from collections import defaultdict

import grpc

from mlcc.model import JobName
from mlcc.rpc import Credentials, open_channel, switch_pb2, switch_pb2_grpc
from switch_emulator.cluster import Cluster, Job
from switch_emulator.decisions import Steps, Traffic, evidence_of, gather_traffic, joined
from switch_emulator.diagnosis import Evidence, Finding, describe
from switch_emulator.etcd import Member
from switch_emulator.history import Run, Store, answer
from switch_emulator.server.evidence import evidence_from_wire, evidence_to_wire

ASK_S = 2.0
"""For another switch's answer."""
SAVE_S, SAVE_PACE_S = 5.0, 60.0
"""A crash loses at most this much: of findings, and of the pace."""


class Examiner:
    def __init__(
        self, cluster: Cluster, store: Store, member: Member | None, tls: Credentials | None
    ) -> None:
        self.problem = ""
        self._cluster, self._store, self._member, self._tls = cluster, store, member, tls
        self._own: dict[JobName, Evidence] = {}
        self._elsewhere: dict[JobName, list[Evidence]] = {}
        self._runs: dict[Job, Run] = {}
        self._findings: dict[
            Job, dict[Finding, int]
        ] = {}  # that stand, and their places in the run
        self._ended: list[Run] = []

    def examine(self) -> Steps:
        cluster, traffic = self._cluster, Traffic(list)
        yield from gather_traffic(cluster, traffic)
        self._own = {name: own for name, own in self._own.items() if name in cluster.jobs}
        for job in [*cluster.jobs.values()]:
            now = yield
            own = self._own[job.name] = evidence_of(cluster, job, traffic)
            job.diagnosis.examine(now, joined(own, self._elsewhere.get(job.name, ())))
            if job.diagnosis.period_s:
                self._record(now, job)
        now = yield
        for job in [job for job in self._runs if cluster.jobs.get(job.name) is not job]:
            job.diagnosis.close(now)
            self._record(now, job)
            self._ended.append(self._runs.pop(job))
            self._ended[-1].end()
            del self._findings[job]

    def evidence(self, everything: bool) -> switch_pb2.Evidences:
        jobs = [
            evidence_to_wire(n, e) for n, e in self._own.items() if everything or self._is_split(n)
        ]
        return switch_pb2.Evidences(clock=time.monotonic(), jobs=jobs)

    async def ask_others(self) -> None:
        others = self._member.others if self._member and any(map(self._is_split, self._own)) else []
        self.problem, found = "", defaultdict(list)
        for reply in filter(None, await asyncio.gather(*map(self._ask, others))):
            evidences, offset_s = reply
            for job in evidences.jobs:
                found[JobName(job.user, job.job)].append(evidence_from_wire(job, offset_s))
        self._elsewhere = found

    async def keep_saving(self) -> None:
        try:
            while True:
                await asyncio.sleep(SAVE_S)
                await asyncio.to_thread(self._store.save_runs, self._take_due(SAVE_PACE_S))
        finally:
            self._store.save_runs(self._take_due(0.0))

    async def why(self, request: switch_pb2.WhyRequest) -> switch_pb2.Why:
        if not request.since:
            jobs = (
                job for name, job in self._cluster.jobs.items() if request.job in ("", name.label)
            )
            return switch_pb2.Why(jobs=map(_describe_now, jobs))
        runs = [*self._runs.values(), *self._ended]
        latest = {run.id: run.copy() for run in runs if request.job in ("", run.pace.name)}

        def read() -> switch_pb2.Why:
            stored, warnings = self._store.runs(request.since, request.job)
            return switch_pb2.Why(
                jobs=answer((stored | latest).values(), request), warnings=warnings
            )

        return await asyncio.to_thread(read)

    def _is_split(self, name: JobName) -> bool:
        return bool((state := self._cluster.scheduler.jobs.get(name)) and state.is_split)

    async def _ask(self, address: str) -> tuple[switch_pb2.Evidences, float] | None:
        """Also by how much its clock is behind ours."""
        async with open_channel(address, self._tls) as channel:
            stub = switch_pb2_grpc.SwitchStub(channel)  # type: ignore[no-untyped-call]
            try:
                reply = await stub.GetEvidence(switch_pb2.EvidenceRequest(), timeout=ASK_S)
            except grpc.aio.AioRpcError:
                self.problem = (
                    f"the switch at {address} does not answer this one, so jobs that span both are "
                    "judged on a part of their hosts"
                ) + "; if that lasts, renew the switches' certificates" * bool(self._tls)
                return None
        return reply, time.monotonic() - reply.clock

    def _record(self, now: float, job: Job) -> None:
        diagnosis, standing = job.diagnosis, self._findings.setdefault(job, {})
        if job not in self._runs:
            self._runs[job] = Run(job.name)
        run = self._runs[job]
        run.add(now + time.time() - time.monotonic(), diagnosis.period_s, diagnosis.slowdown)
        for finding in {*standing, *diagnosis.findings}:
            standing[finding] = run.note(standing.get(finding), finding_to_wire(finding))
            if finding.until is not None:
                del standing[finding]

    def _take_due(self, age_s: float) -> dict[str, switch_pb2.Pace]:
        runs, self._ended = [*self._runs.values(), *self._ended], []
        return {run.id: run.take() for run in runs if run.is_due(age_s)}


def finding_to_wire(finding: Finding) -> switch_pb2.Finding:
    suspect, offset_s = finding.suspect, time.time() - time.monotonic()
    text, remedy = describe(suspect)
    return switch_pb2.Finding(
        cause=suspect.cause,
        since=finding.since + offset_s,
        until=None if finding.until is None else finding.until + offset_s,
        cost=finding.cost,
        host=suspect.host or None,
        link=suspect.link or None,
        job=suspect.job or None,
        program=suspect.process.program or None,
        pid=suspect.process.pid or None,
        alternatives=suspect.alternatives,
        text=text,
        remedy=remedy,
    )


def _describe_now(job: Job) -> switch_pb2.Pace:
    return switch_pb2.Pace(
        name=job.name.label,
        user=job.name.user,
        period=job.diagnosis.period_s,
        slowdown=job.diagnosis.slowdown,
        findings=map(finding_to_wire, job.diagnosis.findings),
    )
