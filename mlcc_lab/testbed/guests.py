"""Gives each host of a network a guest, since Soft-RoCE lives in a kernel's first namespace.

    guest eth0 -- tap -- bridge -- the host's shaped eth0 -- the rack, as on any testbed
    guest eth1 -- tap -- bridge -- its ctl0 ---------------- the core, with the switch

A guest runs any line that it gets on a port. Only the testbed's own namespaces can reach that.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlcc_lab.testbed.guest_kernel import (
    BUSYBOX,
    INIT,
    KEYRING,
    QEMU,
    SHARE,
    SHARE_MODULES,
    GuestKernel,
)
from mlcc_lab.testbed.network import ROCE_MTU, run_batch
from mlcc_workloads.replay import VERBS_REPLAYER

MAX_GUESTS = 8
SERIES, PORT = "6.12", 7000
MODULES = ["virtio_net", "tcp_diag", "crc32_generic", "rdma_rxe", "rdma_ucm", "sch_tbf"]
PACKAGES = (
    "busybox-static cpio debian-archive-keyring ibverbs-providers kmod python3-pyverbs "
    "qemu-system-x86"
)

BOOT = f"""
n=$(cut -d: -f6 /sys/class/net/eth0/address | sed s/^0//)
/run/busybox hostname h$n
ip address add 10.77.$n.2/24 dev eth0
ip address add 10.78.$n.2/24 dev eth1
ip link set eth0 up mtu {ROCE_MTU}
ip link set eth1 up
ip route add default via 10.77.$n.1
ip route add 10.78.0.0/15 via 10.78.$n.1
rdma link add rxe0 type rxe netdev eth0
mkdir /dev/shm /dev/pts
mount -t tmpfs shm /dev/shm
mount -t devpts pts /dev/pts
ulimit -l unlimited
/run/busybox nc -ll -p {PORT} -e /bin/sh -c 'read -r line; eval "$line"'
"""

CLOCK = "import time; print(flush=True); input(); print(time.monotonic())"


def guests_problem() -> str:
    has_tools = all(map(shutil.which, (QEMU, str(BUSYBOX), "apt-get", "cpio", VERBS_REPLAYER[0])))
    probe = [VERBS_REPLAYER[0], "-Ic", "import pyverbs"]
    if has_tools and KEYRING.exists() and not subprocess.run(probe, capture_output=True).returncode:
        return ""
    return f"network.rdma needs Debian or Ubuntu, with these packages: {PACKAGES}"


def guest_commands(folder: Path, namespaces: Mapping[str, str]) -> dict[str, list[str]]:
    """By host, what to run in its namespace. Its guest takes its addresses."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlcc" / "guests"
    (kernel := GuestKernel(SERIES, cache)).unpack()
    initramfs = kernel.initramfs(folder, INIT, [*SHARE_MODULES, *MODULES], BOOT)
    return {
        host: kernel.command(initramfs, *SHARE, *_plug_in(host, namespace))
        for host, namespace in namespaces.items()
    }


def in_guest(host: str, command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """A command for the core, which stands in for one in the guest."""
    own = [f"{k}={v}" for k, v in environment.items() if k.startswith(("MLCC_", "LD_PRELOAD"))]
    proxy = str(Path(__file__).with_name("run_in_guest.py"))
    line = shlex.join(["env", *own, *command])
    return [sys.executable, "-IS", proxy, f"10.78.{host[1:]}.2", str(PORT), line]


def _plug_in(host: str, namespace: str) -> list[str]:
    """Returns QEMU's options."""
    options, script = [], []
    for i, device in enumerate(("eth0", "ctl0")):
        script += [
            f"address flush dev {device}",
            f"tuntap add tap{i} mode tap",
            f"link add bridge{i} up type bridge",
            f"link set tap{i} up mtu {ROCE_MTU} txqueuelen 20000 master bridge{i}",
            f"link set {device} master bridge{i}",
        ]
        options += ["-netdev", f"tap,id=n{i},ifname=tap{i},script=no,downscript=no", "-device"]
        options.append(f"virtio-net-pci,netdev=n{i},romfile=,mac=52:54:00:00:0{i}:0{host[1:]}")
    run_batch(["ip", "-n", namespace, "-batch", "-"], script)
    return options
