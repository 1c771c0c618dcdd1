"""A testbed of guests with Soft-RoCE, on which tests start, watch and kill each program."""

import compileall
import shlex
import socket
import sys
import threading
import time
from contextlib import contextmanager
from itertools import count

from guests import ROOT
from rig import eventually, inside
from verbs_programs import RANKS, build_ranks
from watching import on, status

from mlcc_lab.testbed import CORE, SWITCH, address_of, owned_testbed
from mlcc_lab.testbed.guests import PORT
from mlcc_workloads.scenarios import Network

HOSTS = ["h1", "h2"]
RATE = 1_250_000
"""10 Mbit/s."""
MLCC = [sys.executable, "-P", "-u", "-m", "mlcc"]
PERFTEST = ["--gid-index=1", "--CPU-freq", "--qp-timeout=20"]
"""The usual timeout is shorter than the queues of so slow a link."""
RSH = f"""#!/bin/sh
to=$1; shift; exec /run/busybox nc $to {PORT} -e sh -c 'echo "$0"; exec cat >&2' "$*" 2>/dev/null
"""
"""For mpirun."""


class Remote:
    """A command in a guest, in a process group of its own."""

    def __init__(self, cluster, host, command):
        self.host, self.lines, self._cluster = host, [], cluster
        with inside(cluster.testbed, CORE):
            self._socket = socket.create_connection((f"10.78.{host[1:]}.2", PORT), 5)
        self._socket.settimeout(None)
        self.say(f"echo $$; exec setsid {shlex.join(map(str, command))} 2>&1")
        self._output = self._socket.makefile(errors="replace")
        self.pid = int(self._output.readline())
        self._reader = threading.Thread(target=self.lines.extend, args=[self._output], daemon=True)
        self._reader.start()

    @property
    def is_running(self):
        return self._reader.is_alive()

    def say(self, line):
        self._socket.sendall(f"{line}\n".encode())

    def await_line(self, text, within_s=120):
        eventually(lambda: not self.is_running or text in "".join(self.lines), within_s)
        assert text in "".join(self.lines), "".join(self.lines)

    def output(self, within_s=120):
        self._reader.join(within_s)
        assert not self.is_running, "".join(self.lines)
        return "".join(self.lines)

    def signal(self, name):
        self._cluster.run(self.host, "/run/busybox", "kill", f"-{name}", self.pid)

    def stop(self, name="TERM"):
        if self.is_running:
            self.signal(name)
            self.output()


class Cluster:
    def __init__(self, testbed):
        self.testbed, self.agents = testbed, {}
        self._ports = count(18000)

    def start(self, host, *command):
        return Remote(self, host, command)

    def run(self, host, *command):
        return self.start(host, *command).output()

    def start_pair(self, *command):
        """A server on h1, and its client. Both take `-p PORT`, as perftest's programs do."""
        server = self.start("h1", *command, "-p", port := next(self._ports))
        eventually(lambda: self.run("h1", "ss", "-Htln", f"sport = :{port}"), 60)
        return server, self.start("h2", *command, "-p", port, address_of("h1"))

    def start_agents(self, hosts=HOSTS, *flags):
        for host in hosts:
            command = [*MLCC, "agent", "--switch", SWITCH, "--host", host, "--interfaces=eth0"]
            self.agents[host] = self.start(host, *command, *flags)
        for host in hosts:
            self.agents[host].await_line("connected to the switch")

    def stop_agents(self):
        while self.agents:
            self.agents.popitem()[1].stop()

    def start_switch(self, *flags):
        self.stop_switch()
        self.testbed.start_switch(*flags)

    def stop_switch(self):
        if switch := self.testbed.daemons.pop("switch", None):
            switch.kill()
            switch.wait()

    def await_agents(self):
        eventually(lambda: [h["connected"] for h in self.status()["hosts"]] == [True] * 2, 60)

    def status(self):
        time.sleep(0.5)  # a test that polls must leave the guests some CPU
        return status(self.testbed)

    def operator(self, *words):
        return on(self.testbed, CORE, *MLCC, *words, "--switch", SWITCH)


@contextmanager
def roce_cluster(shaped=True, **fabric):
    """With no daemons yet."""
    for package in ("ccp_agent", "mlcc"):
        compileall.compile_dir(ROOT / package, quiet=1)  # a guest is slow, and cannot save them
    build_ranks()
    (RANKS / "rsh").write_text(RSH)
    (RANKS / "rsh").chmod(0o755)
    with owned_testbed() as testbed:
        network = Network(**{"hosts": 2, "link": f"{RATE * 8}bit", "rdma": True} | fabric)
        testbed.build(network, None, shaped=shaped)
        yield Cluster(testbed)
