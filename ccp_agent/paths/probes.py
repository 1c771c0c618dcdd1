"""Finds a connection's spine, as traceroute would, without knowing the switches' hash.

A probe has the connection's addresses, ports and flow label, and expires at the second hop, which
answers with its address. It has no valid checksum, so a host that got one would drop it unread.
"""

import asyncio
import random
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ccp_agent.runtime import Endpoint

HOPS = 2
TIME_EXCEEDED = {4: 11, 6: 3}
ICMP_BYTES, IPV6_BYTES = 8, 40
ACK = 0x5010
"""A TCP header's length and flags."""


class Probe(NamedTuple):
    local: Endpoint
    remote: Endpoint
    label: int = 0


async def trace(probes: Sequence[Probe], wait_s: float) -> list[str]:
    """For each, the address that answers, or an empty one. All are of one IP version."""
    version, loop = probes[0].local[0].version, asyncio.get_running_loop()
    family = socket.AF_INET if version == 4 else socket.AF_INET6
    icmp = socket.IPPROTO_ICMP if version == 4 else socket.IPPROTO_ICMPV6
    first, spines = random.getrandbits(31), [""] * len(probes)  # numbers go in TCP's sequence field
    with (
        socket.socket(family, socket.SOCK_RAW | socket.SOCK_NONBLOCK, icmp) as answers,
        socket.socket(family, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.IPPROTO_RAW) as raw,
    ):
        raw.bind((str(probes[0].local[0]), 0))  # for rules that route by the source
        for number, probe in enumerate(probes, start=first):
            raw.sendto(_packet(probe, number), (str(probe.remote[0]), 0))
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while not all(spines):
                    data, (spine, *_) = await loop.sock_recvfrom(answers, 256)
                    if 0 <= (i := _quoted_number(data, version) - first) < len(probes):
                        spines[i] = spine
                    await asyncio.sleep(0)  # a flood of ICMP must not hold the loop
    return spines


def _packet(probe: Probe, number: int) -> bytes:
    (source, source_port), (destination, port) = probe.local, probe.remote
    tcp = struct.pack("!HHIIHHI", source_port, port, number, 0, ACK, 0, 0)
    if source.version == 4:  # the kernel fills in the length and the checksum
        ip = struct.pack("!B5xHBB2x", 0x45, 0x4000, HOPS, socket.IPPROTO_TCP)
    else:
        ip = struct.pack("!IHBB", 6 << 28 | probe.label, len(tcp), socket.IPPROTO_TCP, HOPS)
    return ip + source.packed + destination.packed + tcp


def _quoted_number(data: bytes, version: int) -> int:
    """-1 unless it says that a packet has expired. Only IPv4 comes with its own header."""
    icmp = data[(data[0] & 15) * 4 :] if version == 4 else data
    if len(icmp) <= ICMP_BYTES or icmp[0] != TIME_EXCEEDED[version]:
        return -1
    quoted = icmp[ICMP_BYTES:]
    tcp = quoted[(quoted[0] & 15) * 4 if version == 4 else IPV6_BYTES :]
    return int.from_bytes(tcp[4:8])
