"""Finds the jobs' sockets, takes them while they are steered, and hands them back."""

from ccp_agent.discovery.discovery import REFRESH_S, Discovery, Flows, Owner
from ccp_agent.discovery.guard import guarded
from ccp_agent.discovery.sources import REST_PER_SCAN, Source, open_source
from ccp_agent.discovery.takeover import Takeover

__all__ = [
    "REFRESH_S",
    "REST_PER_SCAN",
    "Discovery",
    "Flows",
    "Owner",
    "Source",
    "Takeover",
    "guarded",
    "open_source",
]
