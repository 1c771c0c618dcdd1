"""Finds the bulk traffic on this host that MLCC does not steer, and why it does not."""

from ccp_agent.survey.senders import Survey

__all__ = ["Survey"]
