"""Lengthens the round trip between a testbed's racks. It runs in the core's namespace.

It holds only the ACKs, since two cores could not carry the data through it too.
"""

import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
TUN_WITH_SEGMENTS, CHECKSUMS_AND_TSO = 0x5001, 0x7

ROUTES = """link set delay up txqueuelen 10000
route add default dev delay table 9
rule add fwmark 9 table 9
"""
MARKS = """add table ip delay
add chain ip delay acks { type filter hook prerouting priority -150; }
add rule ip delay acks iifname "to-r*" meta length < 100 meta mark set 9
"""


def main(delay_s: float) -> None:
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"delay", TUN_WITH_SEGMENTS))
    fcntl.ioctl(tun, TUNSETOFFLOAD, CHECKSUMS_AND_TSO)
    subprocess.run(["ip", "-batch", "-"], input=ROUTES, text=True, check=True)
    subprocess.run(["nft", "--file", "-"], input=MARKS, text=True, check=True)
    print(flush=True)
    held: deque[tuple[float, bytes]] = deque()
    while True:
        wait_s = max(held[0][0] - time.monotonic(), 0) if held else None
        if select.select([tun], [], [], wait_s)[0]:
            held.append((time.monotonic() + delay_s, os.read(tun, 1 << 17)))
        while held and held[0][0] <= time.monotonic():
            os.write(tun, held.popleft()[1])


if __name__ == "__main__":
    main(float(sys.argv[1]))
