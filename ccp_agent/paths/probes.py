"""Finds a connection's spine, as traceroute would, without knowing the switches' hash.

A probe has the connection's addresses, ports and flow label, and expires at the fabric's second
hop, which answers with its address. A host that got one would drop it unread, or reset no socket.
"""

import asyncio
import random
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ccp_agent.host import Connection, open_socket
from ccp_agent.runtime import Endpoint

HOPS = 2
TIME_EXCEEDED = {4: 11, 6: 3}
ICMP_BYTES, IPV6_BYTES = 8, 40
ACK, MOVED = 0x5010, 0x0800
"""A TCP header's length and flags, and the flag of kernel/bpf/paths.bpf.c."""


class Probe(NamedTuple):
    local: Endpoint
    remote: Endpoint
    label: int = 0
    protocol: int = socket.IPPROTO_TCP
    is_decoy: bool = False
    """No socket has its ports. So it gets a valid checksum, which a host's firewall may ask for."""


class Origin(NamedTuple):
    """Where probes start."""

    namespace: int | None = None
    """A descriptor of a container's."""
    hops: int = 0
    """From there to the fabric."""


HOME = Origin()


async def trace(probes: Sequence[Probe], wait_s: float, origin: Origin = HOME) -> list[str]:
    """For each, the address that answers, or an empty one. All are from one address."""
    version, loop = probes[0].local[0].version, asyncio.get_running_loop()
    icmp = socket.IPPROTO_ICMP if version == 4 else socket.IPPROTO_ICMPV6
    first, spines = random.getrandbits(31), [""] * len(probes)

    def note(data: bytes, sender: tuple[str, ...]) -> None:
        if 0 <= (i := _quoted_number(data, version) - first) < len(probes):
            spines[i] = sender[0]

    with _raw(version, icmp, origin) as answers, _raw(version, socket.IPPROTO_RAW, origin) as raw:
        raw.bind((str(probes[0].local[0]), 0))  # for rules that route by the source
        for number, probe in enumerate(probes, start=first):
            raw.sendto(_packet(probe, number, HOPS + origin.hops), (str(probe.remote[0]), 0))
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while not all(spines):
                    note(*await loop.sock_recvfrom(answers, 256))
                    await asyncio.sleep(0)  # a flood of ICMP must not hold the loop
        with suppress(BlockingIOError):  # it may be this agent that was late
            for _ in range(spines.count("")):
                note(*answers.recvfrom(256))
    return spines


def knock(decoy: Connection, port: int, origin: Origin) -> None:
    """Sends the decoy's IPv4 ACK with `port` as its mark. Only a twin gets the decoy reset."""
    (address, own_port), remote = decoy
    difference = (own_port - port - MOVED) % 0xFFFF
    packet = _packet(Probe((address, port), remote, is_decoy=True), 0, 64, MOVED, difference)
    with _raw(4, socket.IPPROTO_RAW, origin) as raw:
        raw.bind((str(address), 0))
        raw.sendto(packet, (str(remote[0]), 0))


def _raw(version: int, protocol: int, origin: Origin) -> socket.socket:
    family = socket.AF_INET if version == 4 else socket.AF_INET6
    return open_socket(family, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol, origin.namespace)


def _packet(probe: Probe, number: int, hops: int, flags: int = 0, urgent: int = 0) -> bytes:
    """The number follows the ports: as TCP's sequence, or as UDP's length and a bad checksum."""
    (source, source_port), (destination, port) = probe.local, probe.remote
    addresses = source.packed + destination.packed
    header = struct.pack("!HHIIHHHH", source_port, port, number, 0, ACK | flags, 0, 0, urgent)
    if probe.is_decoy:
        checksum = -(int.from_bytes(addresses + header) + probe.protocol + len(header)) % 0xFFFF
        header = header[:16] + checksum.to_bytes(2) + header[18:]
    if source.version == 4:  # the kernel fills in the length and the checksum
        ip = struct.pack("!B5xHBB2x", 0x45, 0x4000, hops, probe.protocol)
    else:
        ip = struct.pack("!IHBB", 6 << 28 | probe.label, len(header), probe.protocol, hops)
    return ip + addresses + header


def _quoted_number(data: bytes, version: int) -> int:
    """-1 unless it says that a packet has expired. Only IPv4 comes with its own header."""
    icmp = data[(data[0] & 15) * 4 :] if version == 4 else data
    if len(icmp) <= ICMP_BYTES or icmp[0] != TIME_EXCEEDED[version]:
        return -1
    quoted = icmp[ICMP_BYTES:]
    header = quoted[(quoted[0] & 15) * 4 if version == 4 else IPV6_BYTES :]
    return int.from_bytes(header[4:8])
