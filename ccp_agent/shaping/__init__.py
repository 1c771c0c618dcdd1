"""Joins sockets to jobs, and applies the switch's plans and grants to the datapath."""

from ccp_agent.shaping.datapaths import KernelJobs, NoDatapath
from ccp_agent.shaping.jobs import Jobs
from ccp_agent.shaping.seen import SeenJobs
from ccp_agent.shaping.turns import TakeTurns
from ccp_agent.shaping.voices import RELAY_PORT, Voices, relaying

__all__ = [
    "RELAY_PORT",
    "Jobs",
    "KernelJobs",
    "NoDatapath",
    "SeenJobs",
    "TakeTurns",
    "Voices",
    "relaying",
]
