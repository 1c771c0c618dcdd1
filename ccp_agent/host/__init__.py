"""The machine that the agent runs on: its NICs, routes, sockets and kernel, and a lock on it."""

from ccp_agent.host.checks import (
    MODULE_CONTROL,
    check_host,
    load_bpf,
    module_is_loaded,
    privilege_problem,
    reach_problem,
    testbed_problem,
    watcher_problem,
)
from ccp_agent.host.diag import TcpSocket, peer_on_the_wire, tcp_sockets
from ccp_agent.host.netlink import Address
from ccp_agent.host.nics import (
    IGNORED_PORTS,
    Nics,
    header_bytes,
    is_local,
    parse_names,
    parse_ports,
)
from ccp_agent.host.sockets import (
    Connection,
    Handle,
    connection_of,
    find_holders,
    get_control,
    get_dscp,
    namespace_of,
    set_control,
    set_dscp,
    sockets_of,
)
from ccp_agent.host.state import (
    AVAILABLE_CONTROLS,
    DEFAULT_CONTROL,
    STATE,
    default_control,
    restore_default,
    running_agent,
    sole_agent,
)
from ccp_agent.host.ways import Way, Ways

__all__ = [
    "AVAILABLE_CONTROLS",
    "DEFAULT_CONTROL",
    "IGNORED_PORTS",
    "MODULE_CONTROL",
    "STATE",
    "Address",
    "Connection",
    "Handle",
    "Nics",
    "TcpSocket",
    "Way",
    "Ways",
    "check_host",
    "connection_of",
    "default_control",
    "find_holders",
    "get_control",
    "get_dscp",
    "header_bytes",
    "is_local",
    "load_bpf",
    "module_is_loaded",
    "namespace_of",
    "parse_names",
    "parse_ports",
    "peer_on_the_wire",
    "privilege_problem",
    "reach_problem",
    "restore_default",
    "running_agent",
    "set_control",
    "set_dscp",
    "sockets_of",
    "sole_agent",
    "tcp_sockets",
    "testbed_problem",
    "watcher_problem",
]
