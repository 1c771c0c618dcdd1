"""The network interfaces that the agent manages, and which connections on them."""

from contextlib import closing, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, ip_address
from pathlib import Path
from socket import AF_INET, AF_INET6
from typing import NamedTuple

import psutil

from ccp_agent.host.netlink import Address
from ccp_agent.host.routing import Routing
from ccp_agent.runtime import Endpoint, FlowInfo
from mlcc.model import FRAMING, HEADERS, Cause, UserError, suggest

INTERFACES, RDMA_DEVICES = Path("/sys/class/net"), Path("/sys/class/infiniband")
BUS = Path("/sys/bus/pci/devices")

MAX_NICS = 64

ELSEWHERE = IPv4Address("192.0.2.1")
"""It is reserved for documentation, so only a default route covers it."""

IPV6_EXTRA = 20
"""Bytes by which its header is longer than that of IPv4."""

IGNORED_PORTS = "22,445,988,2049,3260,4420"
"""ssh, SMB, Lustre, NFS, iSCSI and NVMe/TCP."""


class Nic(NamedTuple):
    name: str
    rate: float
    """In bytes per second; 0 if it does not say."""
    share: float
    """Its part of a rate that an operator gives for the host."""
    addresses: list[str]


@dataclass
class Nics:
    chosen: frozenset[str] = frozenset()
    """Empty for all."""
    ignored_ports: frozenset[int] = frozenset()
    managed: list[Nic] = field(default_factory=list)
    """The first is the main one: the fastest, or of equals the default route's."""
    addresses: list[str] = field(default_factory=list)
    """Of all interfaces, since ranks may meet on one that is not managed."""
    in_use: dict[str, str] = field(default_factory=dict)
    """The NIC of each address that a job has, on this host or in a container on it."""
    is_physical: bool = False
    _ports: dict[str, str] = field(default_factory=dict)
    _running: set[str] = field(default_factory=set)

    def check(self) -> None:
        present = sorted(psutil.net_if_stats())
        for name in sorted(self.chosen.difference(present)):
            raise UserError(f"this host has no interface {name!r}; {suggest(name, present)}")

    def refresh(self) -> None:
        stats, addresses = psutil.net_if_stats(), _addresses()
        self.is_physical = any(map(_is_hardware, stats))
        self._ports, self._running = {}, {name for name in stats if stats[name].isup}
        on_port: dict[str, list[str]] = {}
        default = self.port(_default_device())
        for name in sorted(self.chosen or {*addresses, *filter(_has_virtual_functions, stats)}):
            port = self.port(name)
            # Bridges and veth pairs claim 10 Gbit/s whatever they carry.
            is_real = _reaches_hardware(port) if self.is_physical else not _is_overlay(port)
            is_real = is_real or bool(self.chosen) or (port == default and not self.is_physical)
            if port in self._running and port != "lo" and is_real:
                on_port.setdefault(port, []).extend(addresses.get(name, []))
        rates = {port: stats[port].speed * 1e6 / 8 for port in on_port}
        names = sorted(rates, key=lambda name: (-rates[name], name != default))[:MAX_NICS]
        weights = {name: rates[name] if all(rates.values()) else 1.0 for name in names}
        whole = sum(weights.values()) if self.chosen else max(weights.values(), default=1.0)
        self.managed = [Nic(n, rates[n], weights[n] / whole, on_port[n]) for n in names]
        self.addresses = sorted({address for own in addresses.values() for address in own})

    def note_use(self, nic: str) -> None:
        """It may have come up since the last refresh. Unlisted, it would count as the main NIC."""
        if nic not in self._running:
            self.refresh()
            self._running.add(nic)  # so that one which stays down costs no more

    @property
    def main(self) -> str:
        return self.managed[0].name if self.managed else ""

    def exemption(
        self, local: Endpoint, remote: Endpoint, nic: str, is_background: bool = False
    ) -> Cause | None:
        """Why the operator's flags leave a connection alone, if they do."""
        if {local[1], remote[1]} & self.ignored_ports and not is_background:
            return Cause.PORT
        if self.chosen and not any(nic == managed.name for managed in self.managed):
            return Cause.NIC
        return None

    def payload_share(self, flow: FlowInfo, tunnel_bytes: int = 0) -> float:
        """Of the link's time, while the flow sends full packets."""
        headers = header_bytes(flow.remote[0]) + tunnel_bytes
        return flow.mss / (flow.mss + headers + (FRAMING if self.is_physical else 0))

    def link_rate(self) -> float:
        """Of the NICs together, in bytes per second; 0 if none says."""
        rates = [nic.rate for nic in self.managed]
        return sum(rates) if self.chosen or self.is_physical else max(rates, default=0.0)

    def parent(self, bus_address: str) -> str:
        """The managed NIC of which that device is a virtual function, or nothing."""
        ports = (
            self.port(path.name) for path in (BUS / (bus_address or "none")).glob("physfn/net/*")
        )
        return next((port for port in ports if any(port == nic.name for nic in self.managed)), "")

    def port(self, name: str) -> str:
        """What a VLAN or a bridge stands on. A bond is one port."""
        if (port := self._ports.get(name)) is None:
            below = [lower for lower in _lower(name) if _reaches_hardware(lower)]
            is_layer = len(below) == 1 and not (INTERFACES / name / "bonding").exists()
            port = self._ports[name] = self.port(below[0]) if is_layer else name
        return port


def is_local(local: Endpoint, remote: Endpoint) -> bool:
    return remote[0].is_loopback or remote[0] == local[0]


def header_bytes(remote: Address) -> int:
    return HEADERS + (IPV6_EXTRA if remote.version == 6 else 0)


def parse_names(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))


def parse_ports(text: str) -> frozenset[int]:
    for word in (words := parse_names(text)):
        if not word.isdecimal() or not 0 < int(word) < 65536:
            raise ValueError(f"{word!r} is not a port; list them like 22,2049")
    return frozenset(map(int, words))


def _default_device() -> str:
    with suppress(OSError), closing(Routing()) as routing:
        if hop := routing.hop(None, ELSEWHERE):
            return routing.device(hop.device).name
    return ""


def _addresses() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for label, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family in (AF_INET, AF_INET6):
                address = ip_address(entry.address.partition("%")[0])
                if not (address.is_loopback or address.is_link_local):
                    found.setdefault(label.partition(":")[0], []).append(str(address))
    return found


def _is_hardware(name: str) -> bool:
    return (INTERFACES / name / "device").exists()


def _has_virtual_functions(name: str) -> bool:
    """Pods then send by it, though it may have no address."""
    return (INTERFACES / name / "device/virtfn0").exists()


def _is_overlay(name: str) -> bool:
    """Its traffic leaves by another device, where it is counted."""
    with suppress(OSError):
        lines = (INTERFACES / name / "uevent").read_text().split()
        return any(f"DEVTYPE={kind}" in lines for kind in ("bridge", "vxlan", "geneve"))
    return False


def _reaches_hardware(name: str) -> bool:
    return _is_hardware(name) or any(map(_reaches_hardware, _lower(name)))


def _lower(name: str) -> list[str]:
    return [path.name.removeprefix("lower_") for path in (INTERFACES / name).glob("lower_*")]
