"""This host's RDMA ports: the NIC that each is part of, and what it has carried."""

from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from ccp_agent.host.netlink import Address
from ccp_agent.host.nics import IPV6_EXTRA, Nics
from ccp_agent.host.routing import Routing
from ccp_agent.host.sockets import namespace_of
from mlcc.model import FRAMING

DEVICES = Path("/sys/class/infiniband")

HEADERS = 58
"""Bytes of Ethernet, IPv4, UDP and RoCE on each packet."""
MAX_PACKET = 4096 + HEADERS + IPV6_EXTRA

_WAYS = {False: ("port_xmit_data", "sent_pkts"), True: ("port_rcv_data", "rcvd_pkts")}


class RdmaCounts(NamedTuple):
    """By NIC, and by whether they came in."""

    hardware: Counter[tuple[str, bool]]
    """Bytes that the NIC's other counters leave out."""
    software: Counter[tuple[str, bool]]
    """Soft-RoCE counts only packets, which the NIC counts too. This is the most that they held."""


def rdma_ports(nics: Nics) -> dict[str, str]:
    """The managed NIC of each port, by a name like "mlx5_0/1". InfiniBand's have none."""
    managed, found = {nic.name for nic in nics.managed}, {}
    for port in DEVICES.glob("*/ports/*"):
        with suppress(OSError):
            parent = next(
                port.parents[1].glob("device/physfn/net/*"), None
            )  # of a virtual function
            name = parent.name if parent else (port / "gid_attrs/ndevs/0").read_text().strip()
            if (nic := nics.port(name)) in managed:
                found[f"{port.parents[1].name}/{port.name}"] = nic
    return found


def rdma_counts(nics: Nics) -> RdmaCounts:
    counts = RdmaCounts(Counter(), Counter())
    for name, nic in rdma_ports(nics).items():
        port = DEVICES / name.replace("/", "/ports/")
        for incoming, (words, packets) in _WAYS.items():
            with suppress(OSError, ValueError):
                if (path := port / "counters" / words).exists():
                    counts.hardware[nic, incoming] += 4 * int(path.read_text())
                else:
                    path = port / "hw_counters" / packets
                    counts.software[nic, incoming] += MAX_PACKET * int(path.read_text())
    return counts


def rdma_payload_share(nics: Nics, mtu: int, remote: Address) -> float:
    headers = HEADERS + IPV6_EXTRA * (remote.version == 6) + FRAMING * nics.is_physical
    return mtu / (mtu + headers)


def has_address(pid: int, address: Address) -> bool:
    """Whether it is in the process's network, and only root can have put it there."""
    with suppress(OSError):
        if Path("/proc/self/ns/user").samefile(f"/proc/{pid}/ns/user"):
            with namespace_of(pid) as namespace, closing(Routing(namespace)) as routing:
                is_one_hosts = not (address.is_multicast or address.is_unspecified)
                return is_one_hosts and not address.is_loopback and not routing.hop(None, address)
    return False
