"""The one record of each host, job, link and group. It does no I/O, and is told the time."""

from switch_emulator.cluster.agents import Agents
from switch_emulator.cluster.cluster import Changes, Cluster
from switch_emulator.cluster.hosts import Hello, Host, Hosts, Sender
from switch_emulator.cluster.job import Job
from switch_emulator.cluster.links import Links, Nic

__all__ = [
    "Agents",
    "Changes",
    "Cluster",
    "Hello",
    "Host",
    "Hosts",
    "Job",
    "Links",
    "Nic",
    "Sender",
]
