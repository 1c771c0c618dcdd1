"""The whole loop, with real agents and a real switch."""

import http.client
import os
import re
import socket
import subprocess
import sys
import threading
import zlib
from collections import Counter, defaultdict
from contextlib import closing, contextmanager
from statistics import median

import pytest
from rig import (
    CWND,
    MODULE_FOLDER,
    RATE,
    eventually,
    inside,
    is_steered,
    kill,
    libc,
    tcp_info,
)

from mlcc_lab.testbed import address_of, owned_testbed, replay
from mlcc_workloads.scenarios import JobSpec, Network

pytestmark = pytest.mark.kernel

# The daemons take most of a guest's one CPU, and a grant can be 0.4 s late there. So its link is
# slow, to leave CPU for the packets, and its turns are long. Its jobs need four iterations to part.
LINK, TURN_S = (RATE, 1.5) if MODULE_FOLDER else (3 * RATE, 0.2)
LEARNING, COUNTED = (4, 2) if MODULE_FOLDER else (6, 4)
MAX_ITERATIONS, PATIENCE_S = 30, 60
METRICS = "127.0.0.1:9412"
PIDFD_GETFD = 438

SENDER = """
import os, select, socket, sys, zlib
checksum, noise = 0, os.urandom(1 << 16)
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as connection:
    while not select.select([0], [], [], 0)[0]:
        checksum = zlib.crc32(chunk := os.urandom(8) + noise, checksum)
        connection.sendall(chunk)
print(checksum)
"""


@pytest.fixture(scope="module")
def cluster(datapath):
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=2, link=f"{LINK * 8}bit"), "cubic")
        testbed.start_switch("--max-weight=9")
        testbed.start_agents(["h1", "h2"], "--datapath", datapath, f"--metrics={METRICS}")
        testbed.await_switch(["h1", "h2"])
        yield testbed


@pytest.fixture(autouse=True)
def logs_for_a_failure(cluster):
    yield
    for daemon in cluster.daemons:
        print(f"{daemon}:\n{cluster.log(daemon)}")


@contextmanager
def checked_transfer(testbed, **environment):
    """Sends random bytes from h1 during the block. Yields a function that gives its window."""
    with inside(testbed, "h2"):
        server = socket.create_server((address_of("h2"), 0))
    address, port = server.getsockname()
    command = [sys.executable, "-I", "-S", "-c", SENDER, address, str(port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sender = testbed.popen("h1", command, env=os.environ | environment, **pipes)
    checksum = 0

    def receive():
        nonlocal checksum
        while data := connection.recv(1 << 17, socket.MSG_WAITALL):
            checksum = zlib.crc32(data, checksum)

    def window():
        """Through a copy of the sender's socket, which is its descriptor 3."""
        process = os.pidfd_open(sender.pid)
        with socket.socket(fileno=libc.syscall(PIDFD_GETFD, process, 3, 0)) as copy:
            os.close(process)
            return tcp_info(copy, CWND)

    with sender, server, server.accept()[0] as connection:
        receiver = threading.Thread(target=receive, daemon=True)
        receiver.start()
        yield window
        sent = sender.communicate()[0].strip()
        receiver.join()
    assert checksum == int(sent)


def learned_volumes(testbed, names):
    with inside(testbed, "h1"), closing(http.client.HTTPConnection(METRICS)) as agent:
        agent.request("GET", "/metrics")
        text = agent.getresponse().read().decode()
    found = re.findall(r'^mlcc_agent_job_volume_bytes\S*name="(\w+)"\S+ (\S+)', text, re.M)
    return [float(volume) for name, volume in found if name in names]


def share_sent_in_turn(arrivals, since_s):
    """In the median moment, so that a stall of the machine does not count. Even shares give 0.5."""
    moments = defaultdict(Counter)
    for arrival in arrivals:
        if arrival.dst == "h2" and arrival.start_s > since_s:
            moments[arrival.start_s // (TURN_S / 4)][arrival.job] += arrival.size
    return median(max(moment.values()) / moment.total() for moment in moments.values())


@pytest.mark.timeout(400)
def test_two_jobs_take_turns(cluster):
    shape = {"compute": f"{TURN_S * 1.4}s", "size": f"{LINK * TURN_S}B", "sockets": 2}
    jobs = [JobSpec(name=name, pattern="ring", hosts=["h1", "h2"], **shape) for name in "ab"]
    stop, learned_after = threading.Event(), []

    def on_progress(done):
        """Unscheduled jobs can drift apart by chance, so they are judged while they are steered."""
        iterations, log = round(done * MAX_ITERATIONS), cluster.log("switch")
        if not all(is_steered(log, rf"\d+/{name}") for name in "ab"):
            learned_after.clear()
        elif iterations >= LEARNING and not learned_after:
            if learned_volumes(cluster, "ab") == pytest.approx([LINK * TURN_S] * 2, rel=0.05):
                learned_after.append(iterations + 1)
        elif learned_after and iterations >= learned_after[0] + COUNTED:
            stop.set()

    times, arrivals = replay(cluster, jobs, MAX_ITERATIONS, on_progress, stop=stop)
    assert stop.is_set(), learned_volumes(cluster, "ab")
    assert share_sent_in_turn(arrivals, times[0].marks_s[learned_after[0]]) > 0.85
    assert "job 'a' sends to 10.77.2.2" in cluster.log("h1")


@pytest.mark.timeout(400)
def test_transfers_outlive_the_agent_and_the_switch(cluster, datapath):
    with (
        checked_transfer(cluster, MLCC_JOB="heavy", MLCC_WEIGHT="9"),
        checked_transfer(cluster, SLURM_JOB_ID="17") as window,
    ):

        def scheduled():
            """Only a job that waits its turn has so small a window."""
            return window() == 2

        eventually(scheduled, PATIENCE_S)
        kill(cluster, "h1")
        eventually(lambda: not scheduled())
        cluster.start_agents(["h1"], "--datapath", datapath)
        eventually(scheduled, PATIENCE_S)

        kill(cluster, "switch")
        eventually(lambda: not scheduled())

    cluster.daemons["h1"].terminate()
    assert cluster.daemons["h1"].wait() == 0
    assert "Traceback" not in cluster.log("h1")
