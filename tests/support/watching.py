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
import os, socket, sys, time
address, port, user, rate, device = sys.argv[1:]
connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
connection.connect((address, int(port)))
os.setuid(int(user))
while True:
    connection.sendall(bytes(1 << 16))
    if int(rate):
        time.sleep((1 << 16) / int(rate))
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


def drain(testbed, node, address, port, count=1):
    """Takes that many connections, and all that they bring."""
    with inside(testbed, node):
        server = socket.create_server((address, port))

    def receive(connection):
        with suppress(OSError), connection:
            while connection.recv(1 << 20):
                pass

    def accept():
        with suppress(OSError), server:
            for _ in range(count):
                threading.Thread(target=receive, args=server.accept()[:1], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def start_sending(testbed, job, node, address, port, user=0, source="h1", rate=0, device=""):
    drain(testbed, node, address, port)
    command = [sys.executable, "-c", SENDER, address, str(port), str(user), str(rate), device]
    testbed.popen(source, command, env=os.environ | {"MLCC_JOB": job or ""})
