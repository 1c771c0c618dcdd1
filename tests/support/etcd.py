"""A real etcd, and switches that share a cluster through it."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rig import eventually

from mlcc.model import Topology
from switch_emulator.etcd.member import _choose, share_of

ETCD = Path(__file__).parents[2] / "build" / "bin" / "etcd"


def free_addresses(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


def etcd_command(folder, addresses, peer, scheme="http"):
    urls = ",".join(f"{scheme}://{address}" for address in addresses)
    return [
        str(ETCD),
        f"--data-dir={folder}/etcd",
        *(f"--{flag}-client-urls={urls}" for flag in ("listen", "advertise")),
        *(f"--{flag}-peer-urls=http://{peer}" for flag in ("listen", "initial-advertise")),
        f"--initial-cluster=default=http://{peer}",
    ]


@contextmanager
def running_etcd(folder, *flags, scheme="http"):
    address, peer = free_addresses(2)
    command = [*etcd_command(folder, [address], peer, scheme), *flags]
    with (
        (folder / "etcd.log").open("w") as log,
        subprocess.Popen(command, stderr=log) as process,
    ):
        try:
            eventually(lambda: "ready to serve" in (folder / "etcd.log").read_text())
            process.address = address
            yield process
        finally:
            process.kill()


def switch_of(rack, addresses):
    """The switch that has the rack once all of these have joined."""
    (topology := Topology()).add_host("host", None, rack)
    return _choose(share_of(topology, "host"), addresses)
