"""Finds which of a rack's parallel uplinks each connection takes, and chooses it where it can."""

from ccp_agent.paths.connects import serve_connects
from ccp_agent.paths.paths import Path, Paths
from ccp_agent.paths.probes import Probe, trace

__all__ = ["Path", "Paths", "Probe", "serve_connects", "trace"]
