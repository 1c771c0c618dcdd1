"""Turns a job's bursts into its phases and its place in the iteration."""

from ccp_agent.progress.hooks import Hooks
from ccp_agent.progress.monitor import JobMonitor
from ccp_agent.progress.tally import Tally
from ccp_agent.progress.transfer import SUMMARY_S, UPDATE_S, TransferMonitor

__all__ = ["SUMMARY_S", "UPDATE_S", "Hooks", "JobMonitor", "Tally", "TransferMonitor"]
