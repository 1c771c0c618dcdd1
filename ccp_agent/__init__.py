"""The per-host agent, and the API that congestion-control algorithms are written on."""

from ccp_agent._algorithm import Algorithm, Datapath, FlowInfo, Report
from ccp_agent._native import ProgramError

__all__ = ["Algorithm", "Datapath", "FlowInfo", "ProgramError", "Report"]
