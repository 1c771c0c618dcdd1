"""Placement advice over HTTP, for Slurm's and Kubernetes's plugins in deploy/schedulers/.

    POST /slurm?count=N         a host list  ->  the chosen hosts as one
    POST /kubernetes/prioritize as a scheduler's extender

It is no harm if it fails or is late: the job is then placed as it would have been.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from mlcc.model import MAX_NAME_LENGTH, format_hostlist, job_of_pod, parse_count, parse_hostlist
from switch_emulator.placement import Adviser, Holds

HOSTS_LABEL, LIKE_LABEL = "mlcc/hosts", "mlcc/like"
MAX_SCORE = 10

KEPT_S, MAX_GROUPS, MAX_KEPT_HOSTS = 300.0, 10_000, 100_000
"""A group of pods keeps its advice for this long, unless newer ones need the room."""

REST = 3
"""After each answer, as a multiple of its time, so that agents do not wait for the interpreter."""

log = logging.getLogger(__name__)


def advice_routes(adviser: Adviser) -> list[web.RouteDef]:
    advice = _Advice(adviser)

    async def slurm(request: web.Request) -> web.Response:
        return await advice.answer(request, lambda body: advice.for_slurm(request.query, body))

    async def kubernetes(request: web.Request) -> web.Response:
        return await advice.answer(request, advice.for_kubernetes)

    return [web.post("/slurm", slurm), web.post("/kubernetes/prioritize", kubernetes)]


class _Advice:
    """One question at a time, so that no two jobs are sent to the same hosts."""

    def __init__(self, adviser: Adviser) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._rest_until = 0.0
        self._adviser = adviser
        self._holds = Holds()
        self._groups: dict[tuple[str, str], tuple[set[str], float]] = {}

    async def answer(self, request: web.Request, decide: Callable[[str], str]) -> web.Response:
        """A question whose client leaves before its turn is dropped, and holds no hosts."""
        body, loop = await request.read(), asyncio.get_running_loop()
        try:
            status, text = 200, await loop.run_in_executor(self._thread, self._run, decide, body)
        except KeyError as error:
            status, text = 400, f"{error} is missing"
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            status, text = 400, str(error)
        return web.Response(status=status, text=text.encode(errors="backslashreplace").decode())

    def _run(self, decide: Callable[[str], str], body: bytes) -> str:
        time.sleep(max(0.0, self._rest_until - time.monotonic()))
        start = time.thread_time()
        try:
            return decide(body.decode())
        finally:
            self._rest_until = time.monotonic() + (time.thread_time() - start) * REST

    def for_slurm(self, query: Mapping[str, str], body: str) -> str:
        count, like = parse_count(query["count"]), query.get("like", "")
        return format_hostlist(self._place(count, parse_hostlist(body), like))

    def for_kubernetes(self, body: str) -> str:
        question, now = json.loads(body), time.monotonic()
        pod, nodes = question["Pod"]["metadata"], sorted(set(question["NodeNames"]))
        labels, group = pod.get("labels", {}), (pod["namespace"], job_of_pod(pod))
        if not all(isinstance(n, str) and len(n) <= MAX_NAME_LENGTH for n in (*group, *nodes)):
            raise ValueError(f"a name must be text of at most {MAX_NAME_LENGTH} characters")
        self._forget_groups(now)
        if group[1] and HOSTS_LABEL in labels and group not in self._groups:
            like = f"{group[0]}/{labels[LIKE_LABEL]}" if LIKE_LABEL in labels else ""
            self._groups[group] = set(), now + KEPT_S  # so that its pods are all treated alike
            self._groups[group][0].update(
                self._place(parse_count(labels[HOSTS_LABEL]), nodes, like)
            )
        chosen, _ = self._groups.get(group, ((), 0.0))
        return json.dumps([{"Host": node, "Score": MAX_SCORE} for node in nodes if node in chosen])

    def _forget_groups(self, now: float) -> None:
        kept = sum(len(hosts) for hosts, _ in self._groups.values())
        for group, (hosts, until) in list(self._groups.items()):
            if until > now and kept <= MAX_KEPT_HOSTS and len(self._groups) <= MAX_GROUPS:
                break
            kept -= len(hosts)
            del self._groups[group]

    def _place(self, count: int, free: list[str], like: str) -> list[str]:
        now = time.monotonic()
        free = self._holds.offer(free, count, now)
        hosts = self._adviser.place(count, free, like if self._adviser.traffic(like) else "").hosts
        self._holds.hold(hosts, now)
        log.info("advised %.1000r", format_hostlist(hosts))
        return hosts
