"""Answers mlcc/shim/connect.c, which asks for a source port before each of a job's connects."""

import asyncio
import random
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

from ccp_agent.host import Datagram, Egresses, group_listener, readable, take_datagram
from ccp_agent.paths.paths import Paths
from ccp_agent.paths.probes import Probe
from mlcc.model import Job

GROUP = 30
"""Of NETLINK_USERSOCK. The shim asks the socket that has joined it."""

QUESTION, ANSWER = struct.Struct("!4sH"), struct.Struct("!6sH")
"""The address and port to connect to; and the question again, with the port to bind or 0."""

WAIT_S, ANSWER_S = 0.06, 0.1
"""For probes, and in all. The shim waits no longer than the second."""

MAX_ASKING = 16
PAUSE_S = 0.002
"""Questions at a time, and between two. A flood then costs the agent little."""

PORT_RANGE = Path("/proc/sys/net/ipv4/ip_local_port_range")


async def serve_connects(
    paths: Paths, egresses: Egresses, job_of: Callable[[int], Job | None]
) -> None:
    room = asyncio.Semaphore(MAX_ASKING)

    async def answer(question: Datagram) -> None:
        chosen = 0
        with suppress(OSError, struct.error):
            async with asyncio.timeout(ANSWER_S):
                address, port = QUESTION.unpack(question.data)
                if paths.exist and question.pid and (job := job_of(question.pid)):
                    chosen = await _choose(paths, egresses, job, (IPv4Address(address), port))
        with suppress(OSError):
            listener.sendto(ANSWER.pack(question.data, chosen), (question.reply_to[0], 0))
        room.release()

    with group_listener(GROUP) as listener:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await readable(listener)
                if question := await take_datagram(listener, QUESTION.size):
                    await room.acquire()
                    tasks.create_task(answer(question))
                await asyncio.sleep(PAUSE_S)


async def _choose(
    paths: Paths, egresses: Egresses, job: Job, remote: tuple[IPv4Address, int]
) -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((str(remote[0]), remote[1]))  # it sends nothing
        local = IPv4Address(route.getsockname()[0])
    egress = egresses.find(None, local, remote[0])
    if not egress or egress.tunnel_bytes or not (count := await paths.count(remote[0], egress.nic)):
        return 0
    low, high = map(int, PORT_RANGE.read_text().split())
    ports = filter(_is_free, (random.randint(low, high) for _ in range(count)))
    probes = [Probe((local, port), remote) for port in ports]
    # A job retries until its peer listens. A try that failed must not use up its path's turn.
    port, spine = paths.take_latest(job, remote[0])
    wanted = spine if port and _is_free(port) else ""
    if not (probes and (choice := await paths.choose(job, egress.nic, probes, WAIT_S, wanted))):
        return 0
    paths.expect(job, (choice[0].local, remote), choice[1])
    return choice[0].local[1]


def _is_free(port: int) -> bool:
    with socket.socket() as trial, suppress(OSError):
        trial.bind(("", port))
        return True
    return False
