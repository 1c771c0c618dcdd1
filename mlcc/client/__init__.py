"""How the operator's commands ask the switch, or all that share a cluster.

It is apart from `mlcc.cli` so that a command which asks nothing need not load gRPC.
"""

from mlcc.client.calls import (
    FORMAT_VERSION,
    Refusal,
    call,
    fetch,
    fetch_savings,
    fetch_why,
    print_json,
)
from mlcc.client.selecting import select

__all__ = [
    "FORMAT_VERSION",
    "Refusal",
    "call",
    "fetch",
    "fetch_savings",
    "fetch_why",
    "print_json",
    "select",
]
