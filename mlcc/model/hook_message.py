"""What a hook tells the agent: one datagram for each iteration.

A training script and the agent may be of different releases, so a change needs a new MAGIC.
"""

import struct

GROUP = 31
"""Of NETLINK_USERSOCK. Each network namespace has its own, as it has its own agent."""

ADDRESS = "\0mlcc-hooks"
"""An abstract socket that takes the same message, unless another process has bound it first."""

MAGIC = b"mlcc/1"

MESSAGE = struct.Struct("=8pQQ")
"""MAGIC, the bytes that the rank sends in an iteration, and its monotonic clock in nanoseconds.

It names no job: the kernel says who sent it.
"""
