"""A flow-level model of a cluster, run by the agent's and the switch's own logic."""

from mlcc_lab.simulator.routes import Routes, all_routes, chosen_routes, hashed_routes
from mlcc_lab.simulator.simulation import CONTROL_DELAY_S, Simulation, alone_s
from mlcc_lab.simulator.streams import job_load

__all__ = [
    "CONTROL_DELAY_S",
    "Routes",
    "Simulation",
    "all_routes",
    "alone_s",
    "chosen_routes",
    "hashed_routes",
    "job_load",
]
