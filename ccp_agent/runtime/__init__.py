"""The API that algorithms are written on, and the loop that runs one on a datapath."""

from ccp_agent.runtime.algorithm import Algorithm, Datapath, Endpoint, FlowInfo, Report
from ccp_agent.runtime.installed import installed_names, make_installed
from ccp_agent.runtime.pyportus import run_file
from ccp_agent.runtime.runtime import LEASE_S, JobEvent, Runtime

__all__ = [
    "LEASE_S",
    "Algorithm",
    "Datapath",
    "Endpoint",
    "FlowInfo",
    "JobEvent",
    "Report",
    "Runtime",
    "installed_names",
    "make_installed",
    "run_file",
]
