"""A program that stands in for a line of shell in the guest at some address and port.

It waits for the guest to boot. When it ends, the command's input does.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress

BOOT_S = 180.0
ERROR = "\x02"
"""It starts each line of the command's standard error, since one socket carries both streams."""


def _connect(address: str, port: int) -> socket.socket:
    deadline = time.monotonic() + BOOT_S
    while time.monotonic() < deadline:
        with suppress(OSError):
            return socket.create_connection((address, port))
        time.sleep(0.2)
    sys.exit("its guest does not answer")


def _pass_input(guest: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            guest.sendall(data)
        guest.shutdown(socket.SHUT_WR)


def main(address: str, port: str, line: str) -> None:
    guest = _connect(address, int(port))
    guest.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    guest.sendall(os.fsencode(f"{{ {line} 2>&1 >&3 | sed -u 's/^/{ERROR}/'; }} 3>&1\n"))
    threading.Thread(target=_pass_input, args=[guest], daemon=True).start()
    for said in guest.makefile(errors="replace"):
        stream = sys.stderr if said.startswith(ERROR) else sys.stdout
        print(said.removeprefix(ERROR), end="", file=stream, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
