"""Tries what MLCC needs of a host. Each check returns the problem and its fix, or None."""

import os
import shutil
import socket
import subprocess
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ccp_agent.host.nics import Nics
from ccp_agent.host.sockets import Handle
from ccp_agent.host.state import AVAILABLE_CONTROLS
from ccp_agent.native import DatapathError, Transport, Watcher

MODULE_CONTROL = "ccp"
"""The name of the kernel module's congestion control."""

_CAP_DAC_READ_SEARCH, _CAP_NET_ADMIN, _CAP_SYS_PTRACE = 2, 12, 19
_PTRACE_SCOPE, _NO_PTRACE = Path("/proc/sys/kernel/yama/ptrace_scope"), 3
_BTF = Path("/sys/kernel/btf/vmlinux")
_USE_MODULE = "or load the kernel module: cd kernel && make && sudo ./ccp_kernel_load ipc=0"


class Finding(NamedTuple):
    feature: str
    problem: str | None
    is_datapath: bool = False
    is_needed: bool = False


def check_host() -> list[Finding]:
    return [
        Finding("privileges", privilege_problem(), is_needed=True),
        Finding("eBPF datapath", bpf_problem(), is_datapath=True),
        Finding("kernel module", _module_problem(), is_datapath=True),
        Finding("the NIC's speed", _speed_problem()),
        Finding("testbed", testbed_problem()),
    ]


def privilege_problem() -> str | None:
    if _is_capable(_CAP_NET_ADMIN):
        return None
    if os.geteuid() == 0:
        return "this root lacks CAP_NET_ADMIN; run on the host, or in a privileged container"
    return "this needs root; run it with sudo"


def load_bpf(name: str) -> Transport:
    """Raises a DatapathError that says why the kernel cannot run the datapath, and what to do."""
    if problem := privilege_problem():
        raise DatapathError(problem)
    if not _BTF.exists():
        raise DatapathError(
            f"this kernel has no BTF; use one built with CONFIG_DEBUG_INFO_BTF, {_USE_MODULE}"
        )
    try:
        return Transport.bpf(name)
    except DatapathError as error:
        if "refused" not in str(error):
            raise
        raise DatapathError(
            f"{str(error).rstrip()}\nIt needs Linux 6.1 or later with CONFIG_BPF_JIT; "
            f"use such a kernel, {_USE_MODULE}"
        ) from None


def bpf_problem() -> str | None:
    try:
        with closing(load_bpf(name := f"mlcc_p{os.getpid()}")):
            load_watcher(name)
    except DatapathError as error:
        return str(error)
    return None


def can_mark_packets() -> bool:
    """Paths for TCP and holds on downloads attach by tcx, of Linux 6.6 and its backports."""
    return _BTF.exists() and b"\0tcx_link\0" in _BTF.read_bytes()


def load_watcher(name: str) -> Watcher:
    try:
        return Watcher(name)
    except DatapathError as error:
        needs = f"It needs CONFIG_BPF_EVENTS; use such a kernel, {_USE_MODULE}"
        raise DatapathError(f"{str(error).rstrip()}\n{needs}") from None


def reach_problem() -> str:
    """Why the agent could not copy the descriptor of a job's socket."""
    if not (_is_capable(_CAP_SYS_PTRACE) and _is_capable(_CAP_DAC_READ_SEARCH)):
        return "it needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    if _PTRACE_SCOPE.exists() and int(_PTRACE_SCOPE.read_text()) == _NO_PTRACE:
        return "kernel.yama.ptrace_scope is 3; boot with 2 or less"
    try:
        with socket.socket() as own:
            Handle(os.getpid(), own.fileno(), os.fstat(own.fileno()).st_ino).copy().close()
    except OSError as error:
        return (
            f"pidfd_getfd: {error.strerror}; it needs Linux 5.6, and no seccomp filter against it"
        )
    return ""


def module_is_loaded() -> bool:
    return MODULE_CONTROL in AVAILABLE_CONTROLS.read_text().split()


def testbed_problem() -> str | None:
    """Tries veth and tbf in a network namespace that ends with the check."""
    if problem := privilege_problem():
        return problem
    if not (shutil.which("ip") and shutil.which("tc")):
        return "ip and tc are missing; install iproute2"
    script = "ip link add v0 type veth peer name v1 && tc qdisc add dev v0 root tbf rate 1gbit "
    script += "burst 64k limit 1m"
    done = subprocess.run(["unshare", "--net", "sh", "-c", script], capture_output=True, text=True)
    if done.returncode:
        return f"{done.stderr.strip()}; it needs CONFIG_NET_NS, CONFIG_VETH and CONFIG_NET_SCH_TBF"
    return None


def _is_capable(capability: int) -> bool:
    status = Path("/proc/self/status").read_text()
    return bool(int(status.partition("CapEff:")[2].split()[0], 16) >> capability & 1)


def _module_problem() -> str | None:
    if module_is_loaded():
        return None
    if not Path("/proc/modules").exists():
        return "this kernel has no module support; the eBPF datapath needs none"
    return f"it is not loaded; use the eBPF datapath, {_USE_MODULE}"


def _speed_problem() -> str | None:
    (nics := Nics()).refresh()
    if nics.link_rate():
        return None
    return (
        "no NIC reports one, so jobs run unsteered until it is measured; "
        "give the agent --link-rate, or the switch a topology with `link`"
    )
