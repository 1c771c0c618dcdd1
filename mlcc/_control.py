"""What the agent and the switch agree on beyond proto/switch.proto."""

import re

DEFAULT_ADDRESS = "127.0.0.1:7411"

HEARTBEAT_S = 0.2
"""The switch answers any message if it has been silent to that agent for this long."""

GRANT_LEASE_S = 0.6
"""A side that has been silent for this long is taken for dead: three heartbeats."""


def parse_address(text: str) -> str:
    match = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT; write it like {DEFAULT_ADDRESS}")
    return text
