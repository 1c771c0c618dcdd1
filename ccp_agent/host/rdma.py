"""This host's RDMA ports: the NIC that each is part of, its counters, and who uses it."""

import os
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from ccp_agent.host.ethtool import nic_statistics
from ccp_agent.host.netlink import (
    DUMP,
    Address,
    ask,
    attribute,
    attributes,
    each_attribute,
    open_netlink,
)
from ccp_agent.host.nics import INTERFACES, IPV6_EXTRA, RDMA_DEVICES, Nics
from ccp_agent.host.routing import Routing, number
from ccp_agent.host.sockets import namespace_of
from mlcc.model import FRAMING

HEADERS = 58
"""Bytes of Ethernet, IPv4, UDP and RoCE on each packet."""
MAX_PACKET = 4096 + HEADERS + IPV6_EXTRA

_WAYS = {
    False: ("port_xmit_data", "tx_bytes", "sent_pkts"),
    True: ("port_rcv_data", "rx_bytes", "rcvd_pkts"),
}
"""In words of 4 bytes on most NICs, in bytes on EFA, and in packets on Soft-RoCE."""
_EVENTS = {
    "congestion": ["rp_cnp_handled", "cnpHandled"],
    "mark": ["np_ecn_marked_roce_packets", "RxECNMrkd"],
    "retransmission": [
        "packet_seq_err",
        "local_ack_timeout_err",
        "completer_retry_err",
        "retrans_pkts",
    ],
    "flap": ["link_downed"],
}
"""The names that mlx5, irdma, Soft-RoCE and EFA have for each."""

_NETLINK_RDMA, _GET_DEVICES, _GET_QUEUE_PAIRS = 20, 5 << 10 | 1, 5 << 10 | 10
_INDEX, _NAME, _PORT, _QUEUE_PAIRS, _PID = 1, 2, 3, 19, 28


class RdmaPort(NamedTuple):
    name: str
    """Like "mlx5_0/1"."""
    nic: str

    def hardware_bytes(self, incoming: bool) -> int | None:
        words, size, _ = _WAYS[incoming]
        count = self._read(words)
        return self._read(size) if count is None else 4 * count

    def software_packets(self, incoming: bool) -> int:
        return self._read(_WAYS[incoming][2]) or 0

    def sent(self) -> int:
        """In bytes. Soft-RoCE's are those of its NIC, with whatever else that sends."""
        size = self.hardware_bytes(False)
        return (
            (_count(INTERFACES / self.nic / "statistics/tx_bytes") or 0) if size is None else size
        )

    def events(self) -> Counter[str]:
        """Those that its driver counts."""
        events = Counter[str]()
        for event, names in _EVENTS.items():
            for count in (count for count in map(self._read, names) if count is not None):
                events[event] += count
        with suppress(OSError):
            for name, count in nic_statistics(self.nic).items():
                if name.startswith("rx") and name.endswith(
                    ("_pause", "_pause_ctrl_phy", "xoff.nic")
                ):
                    events["pause"] += count
        return events

    def _read(self, counter: str) -> int | None:
        folder = RDMA_DEVICES / self.name.replace("/", "/ports/")
        count = _count(folder / "counters" / counter)
        return _count(folder / "hw_counters" / counter) if count is None else count


class RdmaCounts(NamedTuple):
    """By NIC, and by whether they came in."""

    hardware: Counter[tuple[str, bool]]
    """Bytes that the NIC's other counters leave out."""
    software: Counter[tuple[str, bool]]
    """Soft-RoCE counts only packets, which the NIC counts too. This is the most that they held."""


def rdma_ports(nics: Nics) -> list[RdmaPort]:
    """Of managed NICs. EFA's have no NIC and count as the main one; InfiniBand's are left out."""
    managed, found = {nic.name for nic in nics.managed}, []
    for port in RDMA_DEVICES.glob("*/ports/*"):
        with suppress(OSError):
            device, layer = port.parents[1], (port / "link_layer").read_text().strip()
            nic = nics.parent((device / "device").resolve().name)
            if not nic and layer != "InfiniBand":
                is_roce, ndev = layer == "Ethernet", port / "gid_attrs/ndevs/0"
                nic = nics.port(ndev.read_text().strip()) if is_roce else nics.main
            if nic in managed:
                found.append(RdmaPort(f"{device.name}/{port.name}", nic))
    return found


def rdma_counts(nics: Nics) -> RdmaCounts:
    counts = RdmaCounts(Counter(), Counter())
    for port in rdma_ports(nics):
        for incoming in _WAYS:
            if (size := port.hardware_bytes(incoming)) is None:
                counts.software[port.nic, incoming] += MAX_PACKET * port.software_packets(incoming)
            else:
                counts.hardware[port.nic, incoming] += size
    return counts


def queue_pair_holders() -> dict[str, set[int]]:
    """The processes, by the name of the port."""
    holders: dict[str, set[int]] = {}
    with open_netlink(_NETLINK_RDMA) as link:
        for device in list(map(attributes, ask(link, _GET_DEVICES, b"", DUMP))):
            name = os.fsdecode(device[_NAME].rstrip(b"\0"))
            for answer in ask(link, _GET_QUEUE_PAIRS, attribute(_INDEX, device[_INDEX]), DUMP):
                for _, entry in each_attribute(attributes(answer).get(_QUEUE_PAIRS, b"")):
                    if _PID in (own := attributes(entry)) and _PORT in own:
                        port = f"{name}/{number(own[_PORT])}"
                        holders.setdefault(port, set()).add(number(own[_PID]))
    return holders


def rdma_payload_share(nics: Nics, mtu: int, remote: Address) -> float:
    headers = HEADERS + IPV6_EXTRA * (remote.version == 6) + FRAMING * nics.is_physical
    return mtu / (mtu + headers)


def nic_of_address(nics: Nics, pid: int, address: Address, port: str) -> str:
    """The managed NIC by which a process's RDMA port sends from that address, or nothing.

    The address must be in the process's network, where only root can have put it. A pod's virtual
    function may be hidden from this host, but the pod's own device tells where it is on the bus.
    """
    with suppress(OSError):
        if Path("/proc/self/ns/user").samefile(f"/proc/{pid}/ns/user"):
            with namespace_of(pid) as namespace, closing(Routing(namespace)) as routing:
                is_one_hosts = not (address.is_multicast or address.is_unspecified)
                if is_one_hosts and not address.is_loopback and not routing.hop(None, address):
                    known = {own.name: own.nic for own in rdma_ports(nics)}
                    return known.get(port) or nics.parent(routing.holder(address).bus_address)
    return ""


def _count(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(path.read_text())
    return None
