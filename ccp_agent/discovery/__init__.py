"""Finds the jobs' sockets, takes them while they are steered, and hands them back."""

from ccp_agent.discovery.custody import Custody
from ccp_agent.discovery.discovery import Discovery, Flows, Owner
from ccp_agent.discovery.guard import guarded
from ccp_agent.discovery.sources import REST_PER_SCAN, Source, open_source

__all__ = [
    "REST_PER_SCAN",
    "Custody",
    "Discovery",
    "Flows",
    "Owner",
    "Source",
    "guarded",
    "open_source",
]
