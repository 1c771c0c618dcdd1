"""Finds the jobs' sockets, moves them to the datapath, and hands them back."""

from ccp_agent.discovery.custody import Custody
from ccp_agent.discovery.discovery import Discovery, Flows, Owner
from ccp_agent.discovery.sources import REST_PER_SCAN, Source, open_source

__all__ = ["REST_PER_SCAN", "Custody", "Discovery", "Flows", "Owner", "Source", "open_source"]
