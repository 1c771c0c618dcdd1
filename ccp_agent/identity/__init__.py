"""Finds the job that a process belongs to."""

from ccp_agent.identity.kubernetes import Pods
from ccp_agent.identity.names import STRANGER, VARIABLES, Identity
from ccp_agent.identity.processes import Processes, has_exited
from ccp_agent.identity.qos import parse_qos_weights
from ccp_agent.identity.ranks import Announcement, Ranks

__all__ = [
    "STRANGER",
    "VARIABLES",
    "Announcement",
    "Identity",
    "Pods",
    "Processes",
    "Ranks",
    "has_exited",
    "parse_qos_weights",
]
