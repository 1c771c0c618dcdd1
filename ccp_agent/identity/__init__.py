"""Finds the job that a socket or a process belongs to."""

from ccp_agent.identity.discovery import REST_PER_SCAN, Connection, Discovery, Owner, find_holders
from ccp_agent.identity.processes import has_exited, job_of_process

__all__ = [
    "REST_PER_SCAN",
    "Connection",
    "Discovery",
    "Owner",
    "find_holders",
    "has_exited",
    "job_of_process",
]
