"""Descriptors that take as long to close as their maker likes."""

import ctypes
import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

FUSE_OPEN, FUSE_INIT = 14, 26


@contextmanager
def lingering():
    """Yields a socket whose last close waits until the block ends."""
    with (
        socket.create_server(("127.0.0.1", 0)) as deaf,
        socket.create_connection(deaf.getsockname()) as slow,
    ):
        slow.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                slow.send(bytes(1 << 20))
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
        try:
            yield slow
        finally:
            deaf.shutdown(socket.SHUT_RDWR)  # unlike a close, even while a new child has a copy


@contextmanager
def fuse_holder(folder, *addresses):
    """Yields a process, and its descriptor of a file that answers neither stat nor close.

    It has sent that to each address, which is abstract for datagrams and a path for a stream.
    """
    (point := folder / "fuse").touch()
    command = ["unshare", "--mount", sys.executable, __file__, point, *map(str, addresses)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        yield holder, int(holder.stdout.readline())


def _answer_until_open(device):
    operation = 0
    while operation != FUSE_OPEN:
        _, operation, request = struct.unpack_from("IIQ", os.read(device, 1 << 20))
        body = struct.pack("II56x", 7, 31) if operation == FUSE_INIT else bytes(16)
        os.write(device, struct.pack("IiQ", 16 + len(body), 0, request) + body)


def _hold(point, *addresses):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=100666,user_id=0,group_id=0,allow_other"
    assert not ctypes.CDLL(None).mount(b"slow", point.encode(), b"fuse", 0, options.encode())
    threading.Thread(target=_answer_until_open, args=[device]).start()
    fd, peers = os.open(point, os.O_RDWR), []
    for address in addresses:
        is_abstract = address.startswith("@")
        kind = socket.SOCK_DGRAM if is_abstract else socket.SOCK_STREAM
        peers.append(peer := socket.socket(socket.AF_UNIX, kind))
        peer.connect("\0" + address[1:] if is_abstract else address)
        with suppress(PermissionError):
            socket.send_fds(peer, [struct.pack("i", fd)], [fd])
        if not is_abstract:  # it also names the file as its page
            peers.append(peer := socket.socket(socket.AF_UNIX))
            peer.connect(address)
            peer.send(struct.pack("i", fd))
    print(fd, flush=True)
    sys.stdin.read()
    os.close(device)


if __name__ == "__main__":
    _hold(*sys.argv[1:])
