"""A NIC driver's own counters, as `ethtool -S` lists them. Pause frames are counted only there."""

import ctypes
import fcntl
import os
import socket
import struct

_SIOCETHTOOL = 0x8946
_SET_SIZES, _STRINGS, _STATISTICS = 0x37, 0x1B, 0x1D
_NAMES, _NAME_BYTES = 1, 32
_SPARE = 4096
"""Counters. The kernel writes as many as the driver has by then, whatever room there is."""


def nic_statistics(nic: str) -> dict[str, int]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as door:

        def ask(request: bytes, room: int) -> bytes:
            buffer = ctypes.create_string_buffer(request, len(request) + room)
            fcntl.ioctl(
                door,
                _SIOCETHTOOL,
                struct.pack("16sP16x", os.fsencode(nic), ctypes.addressof(buffer)),
            )
            return buffer.raw[len(request) :]

        [count] = struct.unpack("I", ask(struct.pack("IIQ", _SET_SIZES, 0, 1 << _NAMES), 4))
        names = ask(struct.pack("III", _STRINGS, _NAMES, 0), (count + _SPARE) * _NAME_BYTES)
        values = ask(struct.pack("II", _STATISTICS, 0), (count + _SPARE) * 8)
    listed = struct.iter_unpack(f"{_NAME_BYTES}s", names)
    return {
        os.fsdecode(name.rstrip(b"\0")): value
        for (name,), value in zip(listed, memoryview(values).cast("Q")[:count], strict=False)
    }
