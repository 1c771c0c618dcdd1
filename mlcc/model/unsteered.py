"""Why some bulk traffic is not steered, and what an operator can do about it."""

from enum import StrEnum

LISTED_SHARE = 0.01
"""Of a link. A sender that takes less is not worth an operator's attention."""


class Cause(StrEnum):
    NO_JOB = "no-job"
    PORT = "port"
    NIC = "nic"
    CONTROL = "control"
    ROOM = "room"
    UNSEEN = "unseen"
    RDMA = "rdma"


_EXPLANATIONS: dict[str, tuple[str, str]] = {
    Cause.NO_JOB: (
        "nothing names its job",
        "start it with mlcc run --job NAME if it is one, and else with mlcc run --background",
    ),
    Cause.PORT: (
        "its port is one that the agent ignores",
        "to steer it, take the port out of the agent's --ignore-ports",
    ),
    Cause.NIC: (
        "its route leaves by a NIC that the agent does not manage",
        "add the NIC to the agent's --interfaces",
    ),
    Cause.CONTROL: (
        "its sockets keep another congestion control",
        "run an agent, and let neither the job set one again nor its route lock one",
    ),
    Cause.ROOM: (
        "the host has more jobs or transfers than the datapath holds",
        "run fewer jobs on this host",
    ),
    Cause.UNSEEN: (
        "no lasting TCP socket of the host accounts for it",
        "look for UDP, forwarding, short connections or virtual machines",
    ),
    Cause.RDMA: (
        "it is RDMA that no job's verbs library reports",
        "use mlcc run --rdma --job NAME, or name the job and give it the NIC to itself",
    ),
}


def explain(cause: str) -> tuple[str, str]:
    """The reason and the remedy."""
    return _EXPLANATIONS.get(cause, (cause, "upgrade the switch to learn more"))
