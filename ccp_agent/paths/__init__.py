"""Finds which of a rack's parallel uplinks each flow takes, and chooses it where it can."""

from ccp_agent.paths.choices import Choices, Way
from ccp_agent.paths.paths import Path, Paths
from ccp_agent.paths.probes import Origin, Probe, trace

__all__ = ["Choices", "Origin", "Path", "Paths", "Probe", "Way", "trace"]
