"""Runs jobs and commands on a testbed, and looks at what its switch shows."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from commands import MLCC
from rig import inside

from mlcc_lab.testbed import SWITCH, replay

SENDER = """
import os, socket, sys
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
os.setuid(int(sys.argv[3]))
while True:
    connection.sendall(bytes(1 << 16))
"""


def on(testbed, node, *command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return testbed.popen(node, list(map(str, command)), **pipes).communicate()[0]


def status(testbed, *flags):
    command = [*MLCC, "status", "--switch", SWITCH, "--json", *flags]
    return json.loads(on(testbed, "core", *command))


@contextmanager
def playing(testbed, jobs, **options):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        player = pool.submit(replay, testbed, jobs, 10**6, stop=stop, checked=True, **options)
        try:
            yield
        finally:
            stop.set()
        player.result()


def start_sending(testbed, job, node, address, port, user=0, source="h1"):
    with inside(testbed, node):
        server = socket.create_server((address, port))
    command = [sys.executable, "-c", SENDER, address, str(port), str(user)]
    testbed.popen(source, command, env=os.environ | {"MLCC_JOB": job or ""})

    def drain():
        with suppress(OSError), server, server.accept()[0] as connection:
            while connection.recv(1 << 20):
                pass

    threading.Thread(target=drain, daemon=True).start()
