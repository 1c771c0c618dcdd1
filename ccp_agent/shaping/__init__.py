"""Joins sockets to jobs, and applies the switch's plans and grants to the datapath."""

from ccp_agent.shaping.datapaths import KernelJobs
from ccp_agent.shaping.turns import TakeTurns
from ccp_agent.shaping.voices import RELAY_PORT, Voices, relaying

__all__ = ["RELAY_PORT", "KernelJobs", "TakeTurns", "Voices", "relaying"]
