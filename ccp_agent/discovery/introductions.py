"""Carries `Ranks`' greetings along connections: through the switch, or straight to a local peer."""

import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

from ccp_agent.control import SwitchClient
from ccp_agent.host import Connection, is_local
from ccp_agent.identity import Greeting
from mlcc.model import Job
from mlcc.rpc import switch_pb2

EARLY_S, MAX_EARLY = 10.0, 4096
"""A greeting can come before its connection is found here, and waits this long."""


class Introductions:
    def __init__(self, client: SwitchClient, on_greeting: Callable[[Connection], None]) -> None:
        """`on_greeting` gets a connection, as this end has it, for which `take` has something."""
        self._client = client
        self._on_greeting = on_greeting
        self._waiting: OrderedDict[Connection, tuple[float, Greeting]] = OrderedDict()
        client.on_announcement = self._receive

    def send(self, connection: Connection, greeting: Greeting) -> None:
        local, remote = connection
        if is_local(local, remote):
            self._deliver((remote, local), greeting)
            return
        self._client.send_announcement(
            switch_pb2.Announcement(
                local_address=str(local[0]),
                local_port=local[1],
                remote_address=str(remote[0]),
                remote_port=remote[1],
                user=greeting.job.user,
                job=greeting.job.name,
                weight=greeting.job.weight,
                doubt=greeting.doubt,
                allocation=greeting.allocation,
            )
        )

    def take(self, connection: Connection) -> Greeting | None:
        at, greeting = self._waiting.pop(connection, (0.0, None))
        return greeting if time.monotonic() - at < EARLY_S else None

    def _receive(self, message: switch_pb2.Announcement) -> None:
        with suppress(ValueError):
            ours = ip_address(message.remote_address), message.remote_port
            theirs = ip_address(message.local_address), message.local_port
            job = Job(message.job, message.weight, message.user)
            self._deliver((ours, theirs), Greeting(job, message.doubt, message.allocation))

    def _deliver(self, connection: Connection, greeting: Greeting) -> None:
        self._waiting[connection] = time.monotonic(), greeting
        if len(self._waiting) > MAX_EARLY:
            self._waiting.popitem(last=False)
        self._on_greeting(connection)
