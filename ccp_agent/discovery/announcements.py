"""Tells a connection's peer whose job it is: through the switch, or directly if it is local."""

import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

from ccp_agent.control import SwitchClient
from ccp_agent.host import Connection, is_local
from ccp_agent.identity import Announcement
from mlcc.model import Job
from mlcc.rpc import switch_pb2

EARLY_S, MAX_EARLY = 10.0, 4096
"""An announcement can come before its connection is found here, and waits this long."""


class Announcements:
    def __init__(self, client: SwitchClient, on_announcement: Callable[[Connection], None]) -> None:
        """The callback gets a connection, as this end has it, for which `take` has something."""
        self._client = client
        self._on_announcement = on_announcement
        self._waiting: OrderedDict[Connection, tuple[float, Announcement]] = OrderedDict()
        client.on_announcement = self._receive

    def send(self, connection: Connection, announcement: Announcement) -> None:
        local, remote = connection
        if is_local(local, remote):
            self._deliver((remote, local), announcement)
            return
        self._client.send_announcement(
            switch_pb2.Announcement(
                local_address=str(local[0]),
                local_port=local[1],
                remote_address=str(remote[0]),
                remote_port=remote[1],
                user=announcement.job.user,
                job=announcement.job.name,
                weight=announcement.job.weight,
                doubt=announcement.doubt,
                allocation=announcement.allocation,
            )
        )

    def take(self, connection: Connection) -> Announcement | None:
        at, announcement = self._waiting.pop(connection, (0.0, None))
        return announcement if time.monotonic() - at < EARLY_S else None

    def _receive(self, message: switch_pb2.Announcement) -> None:
        with suppress(ValueError):
            ours = ip_address(message.remote_address), message.remote_port
            theirs = ip_address(message.local_address), message.local_port
            job = Job(message.job, message.weight, message.user)
            self._deliver((ours, theirs), Announcement(job, message.doubt, message.allocation))

    def _deliver(self, connection: Connection, announcement: Announcement) -> None:
        self._waiting[connection] = time.monotonic(), announcement
        if len(self._waiting) > MAX_EARLY:
            self._waiting.popitem(last=False)
        self._on_announcement(connection)
