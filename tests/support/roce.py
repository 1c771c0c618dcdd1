"""The testbed with a guest for each host, since Soft-RoCE lives in a kernel's first namespace.

    guest eth0 -- tap -- bridge -- the host's shaped eth0 -- the rack, as on any testbed
    guest eth1 -- tap -- bridge -- its ctl0 ---------------- the core, with the switch

Queues are deep enough that nothing is dropped, which stands in for PFC.
"""

import compileall
import json
import shlex
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, pairwise
from statistics import fmean

from guests import INIT, MODULES, ROOT, SHARE, Guest, sh
from rig import eventually, inside
from verbs_programs import build_ranks
from watching import on, status

from mlcc_lab.testbed import CORE, SWITCH, address_of, owned_testbed
from mlcc_lab.testbed.replayed_jobs import describe_rank
from mlcc_workloads.replay import REPLAYER, VERBS_REPLAYER
from mlcc_workloads.scenarios import JobSpec, Network

HOSTS = ["h1", "h2"]
RATE = 2_500_000
"""20 Mbit/s."""
COMPUTE_S, SIZE = 0.65, 10 << 17
"""As in the scenario `pair`, a job alone sends for 46% of its time."""
QUEUE = 16_000_000
MTU = 4200
"""For RoCE's largest packets, as on real fabrics."""

MLCC = [sys.executable, "-P", "-u", "-m", "mlcc"]
PORT = 7000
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

_ports = count(20000)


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


class Job:
    def __init__(self, ranks):
        self.ranks = ranks

    @property
    def times(self):
        """Of the iterations so far. It fails if a rank has."""
        for rank in self.ranks:
            assert rank.is_running and "failed" not in "".join(rank.lines), "".join(rank.lines[-9:])
        ends = [json.loads(line)["end"] for line in self.ranks[0].lines[:] if '"end"' in line]
        return [b - a for a, b in pairwise(ends)]

    def await_more(self, iterations):
        before = len(self.times)
        eventually(lambda: len(self.times) >= before + iterations, 20 + 5 * iterations)
        return self.times[before:]


class Cluster:
    def __init__(self, testbed):
        self.testbed, self.agents, self.programs = testbed, {}, build_ranks()
        self._clocks = {}

    def start(self, host, *command):
        return Remote(self, host, command)

    def run(self, host, *command):
        return self.start(host, *command).output()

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
            self._clocks[host] = float(clock.output().split()[1]) - asked_at

    def set_rate(self, rate):
        bucket = ["root", "tbf", "rate", f"{rate * 8}bit", "burst", 70_000, "limit", QUEUE]
        for host in HOSTS:
            for node, device in ((host, "eth0"), ("r1", f"to-{host}")):
                sh(
                    "tc",
                    "-n",
                    self.testbed.namespace(node),
                    "qdisc",
                    "change",
                    "dev",
                    device,
                    *bucket,
                )

    def start_agents(self, hosts=HOSTS):
        for host in hosts:
            command = [*MLCC, "agent", "--switch", SWITCH, "--host", host, "--interfaces=eth0"]
            self.agents[host] = self.start(host, "nice", "-n-10", *command)
        for host in hosts:
            self.agents[host].await_line("connected to the switch")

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

    def rank(self, kind, name, host, port, shim, size):
        wrapper = [*MLCC, "run", "--job", name, *["--rdma"] * shim, "--"]
        if kind == "nccl":
            peer = [address_of("h1")] * (host != "h1")
            return self.start(
                host, *wrapper, self.programs / "like_nccl", COMPUTE_S, size, port, *peer
            )
        if kind == "mpi":
            options = ["--allow-run-as-root", "--bind-to", "none", "-H", "h1,10.78.2.2", "-n", 2]
            settings = {"plm_rsh_agent": "/run/rsh", "oob_tcp_if_include": "eth1", "pml": "ucx"}
            settings |= {
                "pml_ucx_tls": "any",
                "pml_ucx_devices": "any",
                "btl": "self",
                "osc": "ucx",
            }
            settings |= {"coll_libnbc_iallreduce_algorithm": "ring", "if_base_do_not_resolve": 1}
            options += [word for pair in settings.items() for word in ("--mca", *pair)]
            options += ["-x", "UCX_TLS=rc_verbs,ud_verbs,self", "-x", "UCX_IB_GID_INDEX=1"]
            options += ["-x", "UCX_UD_VERBS_ETH_DGID_CHECK=n"]  # Soft-RoCE's datagrams fail it
            program = [*wrapper, self.programs / "allreduce", COMPUTE_S, size]
            return self.start(host, "mpirun.openmpi", *options, *program)
        job = JobSpec(
            name=name,
            hosts=HOSTS,
            compute=f"{COMPUTE_S}s",
            size=f"{size}B",
            sockets=1,
            pattern="ring",
        )
        rank = self.start(host, *wrapper, *(VERBS_REPLAYER if kind == "verbs" else REPLAYER))
        rank.say(
            json.dumps(describe_rank(job, host, port, True, False) | {"verbs": kind == "verbs"})
        )
        return rank

    @contextmanager
    def jobs(self, *kinds, shim=True, size=SIZE):
        """Each kind is "verbs" or "tcp" for the replayer, "nccl" or "mpi". They start together."""
        with ExitStack() as stack:
            jobs = []
            for kind, port in zip(kinds, _ports, strict=False):
                hosts = HOSTS[:1] if kind == "mpi" else HOSTS
                ranks = [self.rank(kind, f"{kind}{port}", host, port, shim, size) for host in hosts]
                jobs.append(Job(ranks))
                for rank in ranks:
                    stack.callback(rank.stop)
            ranks = [rank for job in jobs for rank in job.ranks]
            for rank in ranks:
                rank.await_line('"ready"')
            start = time.monotonic() + 0.3
            for rank in ranks:
                rank.say(start + self._clocks[rank.host])
            yield jobs

    def periods(self, *kinds, shim=True, skipped=2, counted=8):
        with self.jobs(*kinds, shim=shim) as jobs:
            for job in jobs:
                job.await_more(max(skipped + counted - len(job.times), 0))
            return [fmean(job.times[skipped:]) for job in jobs]


@contextmanager
def roce_cluster():
    """With no daemons yet."""
    (guest := Guest("6.12")).unpack()
    for package in ("ccp_agent", "mlcc"):
        compileall.compile_dir(ROOT / package, quiet=1)  # a guest is slow, and cannot save them
    modules = [*MODULES, "virtio_net", "crc32_generic", "rdma_rxe", "rdma_ucm"]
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
