"""The machine that the agent runs on: its NICs, its kernel, and the agent's lock on it."""

from ccp_agent.host.checks import (
    MODULE_CONTROL,
    check_host,
    load_bpf,
    module_is_loaded,
    privilege_problem,
    testbed_problem,
)
from ccp_agent.host.netlink import TcpSocket, tcp_sockets
from ccp_agent.host.nics import (
    IGNORED_PORTS,
    Nics,
    header_bytes,
    is_local,
    parse_names,
    parse_ports,
)
from ccp_agent.host.state import (
    AVAILABLE_CONTROLS,
    DEFAULT_CONTROL,
    STATE,
    default_control,
    running_agent,
    sole_agent,
)

__all__ = [
    "AVAILABLE_CONTROLS",
    "DEFAULT_CONTROL",
    "IGNORED_PORTS",
    "MODULE_CONTROL",
    "STATE",
    "Nics",
    "TcpSocket",
    "check_host",
    "default_control",
    "header_bytes",
    "is_local",
    "load_bpf",
    "module_is_loaded",
    "parse_names",
    "parse_ports",
    "privilege_problem",
    "running_agent",
    "sole_agent",
    "tcp_sockets",
    "testbed_problem",
]
