"""Hears from the verbs library in each process of an RDMA job, and trusts nothing that it says."""

from ccp_agent.rdma.bursts import JobBursts
from ccp_agent.rdma.page import BULK_BYTES, Lane, Page, Span
from ccp_agent.rdma.server import SOCKETS, Process, serve_processes, socket_path

__all__ = [
    "BULK_BYTES",
    "SOCKETS",
    "JobBursts",
    "Lane",
    "Page",
    "Process",
    "Span",
    "serve_processes",
    "socket_path",
]
