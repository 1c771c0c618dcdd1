"""What the agent and the switch agree on beyond proto/switch.proto."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from mlcc.config import parse_addresses, split_address

PROTOCOL = 4
"""Raise it with any change to what agents, their relays and the switch say to each other."""

HEARTBEAT_S = 0.2
"""The switch answers any message if it has been silent to that agent for this long."""

GRANT_LEASE_S = 0.6
"""A side that has been silent for this long is taken for dead: three heartbeats."""

IDLE_S = 2.0
"""An agent with nothing to say speaks this often, so that each side finds out if the other dies."""

SWITCHES_KEY = "mlcc-switches"
"""In a refusal's trailing metadata: the addresses to try next, with commas between."""

MAX_RATE = 2.0**40
"""8.8 Tbit/s, the most that the datapath paces."""

MAX_TRANSFERS, MAX_UNSTEERED = 4096, 200
"""Of one host. No more than 100 senders can each take 1% of a NIC's direction."""

MAX_ANNOUNCEMENTS, MAX_GPUS = 1024, 1000
"""In one message, and of one job on one host."""


def referrals(metadata: Any) -> list[str]:
    """The switches that a refusal's trailing metadata names."""
    with suppress(ValueError):
        return parse_addresses(dict(tuple(metadata or ())).get(SWITCHES_KEY, ""))
    return []


def is_loopback(address: str) -> bool:
    host, _ = split_address(address)
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
