"""The sensor rests from packets on a busy host, and still finds every job."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest
from rig import eventually

from ccp_agent.discovery import open_source
from ccp_agent.discovery.sources import GLIMPSE_S
from ccp_agent.native import Sensor

pytestmark = pytest.mark.kernel

DOWNLOADS = """
import socket, sys
connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
while connection.recv(1 << 16):
    pass
"""


@contextmanager
def download():
    """A process to which this one sends as fast as it can."""

    def send():
        with suppress(OSError), connection:
            while True:
                connection.sendall(bytes(1 << 18))

    with socket.create_server(("127.0.0.1", 0)) as server:
        receiver = subprocess.Popen([sys.executable, "-c", DOWNLOADS, str(server.getsockname()[1])])
        connection = server.accept()[0]
    (sender := threading.Thread(target=send)).start()
    try:
        yield receiver.pid
    finally:
        receiver.kill()
        receiver.wait()
        sender.join()


def test_while_it_rests_it_counts_no_packet_and_sees_who_sends():
    sensor = Sensor([])
    sensor.see_packets(False)
    before = sensor.packets
    with download():
        eventually(lambda: os.getpid() in dict(sensor.receive()))
        assert sensor.packets == before
        sensor.see_packets(True)
        eventually(lambda: sensor.packets > before)


def test_a_process_that_only_receives_is_found_beside_a_flood():
    async def finds_a_latecomer():
        found = asyncio.Queue()
        serving = asyncio.create_task(open_source().serve(lambda pid, _: found.put_nowait(pid)))
        await asyncio.sleep(2 * GLIMPSE_S)
        with download() as late, suppress(TimeoutError):
            async with asyncio.timeout(20):
                while await found.get() != late:
                    pass
            return serving.cancel()

    with download():
        assert asyncio.run(finds_a_latecomer())
