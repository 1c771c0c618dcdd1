"""The testbed with a guest for each host, since Soft-RoCE lives in a kernel's first namespace.

    guest eth0 -- tap -- bridge -- the host's shaped eth0 -- the rack, as on any testbed
    guest eth1 -- tap -- bridge -- its ctl0 ---------------- the core, with the switch

As on real fabrics, each port has a queue for RoCE and one for the rest, which get even shares. The
first is deep enough that nothing is dropped, which stands in for PFC. The other is as usual.
"""

import compileall
import shlex
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

from guests import INIT, MODULES, ROOT, SHARE, Guest, sh
from rig import eventually, inside
from verbs_programs import build_ranks
from watching import on, status

from mlcc_lab.testbed import CORE, SWITCH, address_of, owned_testbed
from mlcc_workloads.scenarios import Network

HOSTS = ["h1", "h2"]
RATE = 1_250_000
"""10 Mbit/s."""
BURST, QUEUE, LOSSLESS_QUEUE = 20_000, 190_000, 16_000_000
MTU = 4200
"""For RoCE's largest packets, as on real fabrics."""

MLCC = [sys.executable, "-P", "-u", "-m", "mlcc"]
PORT = 7000
PERFTEST = ["--gid-index=1", "--CPU-freq", "--qp-timeout=20"]
"""The usual timeout is shorter than the queues of so slow a link."""
BOOT = f"""
n=$(cut -d: -f6 /sys/class/net/eth0/address | sed s/^0//)
/run/busybox hostname h$n
ip address add 10.77.$n.2/24 dev eth0
ip address add 10.78.$n.2/24 dev eth1
ip link set eth0 up mtu {MTU}
ip link set eth1 up
ip route add default via 10.77.$n.1
ip route add 10.78.0.0/15 via 10.78.$n.1
rdma link add rxe0 type rxe netdev eth0
mkdir /dev/shm /dev/pts
mount -t tmpfs shm /dev/shm
mount -t devpts pts /dev/pts
cat >/run/rsh <<'END'
#!/bin/sh
to=$1; shift; exec /run/busybox nc $to {PORT} -e sh -c 'echo "$0"; exec cat >&2' "$*" 2>/dev/null
END
chmod +x /run/rsh
ulimit -l unlimited
/run/busybox nc -ll -p {PORT} -e /bin/sh -c 'read -r line; eval "$line"'
"""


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
        self.clocks = {}
        """By how much each guest's is ahead."""

    def start(self, host, *command):
        return Remote(self, host, command)

    def run(self, host, *command):
        return self.start(host, *command).output()

    def start_pair(self, *command):
        """A server on h1, and its client. Both take `-p PORT`, as perftest's programs do."""
        server = self.start("h1", *command, "-p", port := next(self._ports))
        eventually(lambda: self.run("h1", "ss", "-Htln", f"sport = :{port}"), 60)
        return server, self.start("h2", *command, "-p", port, address_of("h1"))

    def await_guests(self):
        def answers(host):
            with suppress(OSError, ValueError):
                return self.run(host, "echo", "up")

        for host in HOSTS:
            eventually(lambda host=host: answers(host), 120)
            script = "import time; print('ready', flush=True); input(); print(time.monotonic())"
            (clock := self.start(host, sys.executable, "-ISc", script)).await_line("ready")
            asked_at = time.monotonic()
            clock.say("")
            self.clocks[host] = float(clock.output().split()[1]) - asked_at

    def set_rate(self, rate):
        burst, bits = f"burst {BURST} cburst {BURST} quantum {BURST}", rate * 8
        for host in HOSTS:
            for node, device in ((host, "eth0"), ("r1", f"to-{host}")):
                on = f"dev {device}"
                script = f"""qdisc del {on} root
                    qdisc add {on} root handle 1: htb default 3
                    class add {on} parent 1: classid 1:1 htb rate {bits} {burst}
                    class add {on} parent 1:1 classid 1:2 htb rate 1kbit ceil {bits} {burst}
                    class add {on} parent 1:1 classid 1:3 htb rate 1kbit ceil {bits} {burst}
                    qdisc add {on} parent 1:2 bfifo limit {LOSSLESS_QUEUE}
                    qdisc add {on} parent 1:3 bfifo limit {QUEUE}
                    filter add {on} protocol ip u32 match ip protocol 17 0xff flowid 1:2"""
                sh("tc", "-n", self.testbed.namespace(node), "-batch", "-", input=script)

    def start_agents(self, hosts=HOSTS):
        for host in hosts:
            command = [*MLCC, "agent", "--switch", SWITCH, "--host", host, "--interfaces=eth0"]
            self.agents[host] = self.start(host, *command)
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
        return status(self.testbed)

    def operator(self, *words):
        return on(self.testbed, CORE, *MLCC, *words, "--switch", SWITCH)


@contextmanager
def roce_cluster():
    """With no daemons yet."""
    (guest := Guest("6.12")).unpack()
    for package in ("ccp_agent", "mlcc"):
        compileall.compile_dir(ROOT / package, quiet=1)  # a guest is slow, and cannot save them
    modules = [*MODULES, "virtio_net", "crc32_generic", "rdma_rxe", "rdma_ucm"]
    build_ranks()
    initramfs = guest.initramfs(INIT, modules, BOOT)
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=2, link=f"{RATE * 8}bit"), "cubic")
        cluster = Cluster(testbed)
        cluster.set_rate(RATE)
        for host in HOSTS:
            with (guest.folder / f"{host}.log").open("w") as log:
                command = guest.command(initramfs, *SHARE, *_plug_in(testbed, host))
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                testbed.daemons[f"guest {host}"] = testbed.popen(host, command, **streams)
        cluster.await_guests()
        yield cluster


def _plug_in(testbed, host):
    """The guest takes the host's addresses. Returns QEMU's options."""
    sh("ip", "-n", testbed.namespace("r1"), "link", "set", f"to-{host}", "mtu", MTU)
    options, script = [], ""
    for i, device in enumerate(("eth0", "ctl0")):
        script += f"""address flush dev {device}
            tuntap add tap{i} mode tap
            link add bridge{i} up type bridge
            link set {device} mtu {MTU}
            link set tap{i} up mtu {MTU} txqueuelen 20000 master bridge{i}
            link set {device} master bridge{i}
        """
        options += ["-netdev", f"tap,id=n{i},ifname=tap{i},script=no,downscript=no", "-device"]
        options.append(f"virtio-net-pci,netdev=n{i},romfile=,mac=52:54:00:00:0{i}:0{host[1:]}")
    sh("ip", "-n", testbed.namespace(host), "-batch", "-", input=script.strip())
    return options
