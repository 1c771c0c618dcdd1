"""Removes a testbed, knowing only its name, so that it works after any crash."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from ccp_agent.host import STATE
from ccp_agent.native import unload_bpf
from ccp_agent.rdma import SOCKETS, socket_path

TESTBEDS = STATE / "testbeds"
NAMESPACES = Path("/run/netns")
GRACE_S = 3.0


def namespace_prefix(testbed: str) -> str:
    return f"mlcc-{testbed}-"


def agent_name(testbed: str, host: str) -> str:
    return f"ml_{testbed}_{host}"


def remove_testbed(testbed: str) -> None:
    prefix = namespace_prefix(testbed)
    namespaces = sorted(NAMESPACES.glob(f"{prefix}*"))
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in _processes_in(namespaces):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)
        deadline = time.monotonic() + GRACE_S
        while _processes_in(namespaces) and time.monotonic() < deadline:
            time.sleep(0.02)
    for namespace in namespaces:
        if (host := namespace.name.removeprefix(prefix)).startswith("h"):
            # Sockets that were closed with data unsent would keep the namespace, and with it the
            # datapath, for minutes.
            with suppress(FileNotFoundError):
                command = ["ss", "--net", namespace.name, "--kill", "--tcp", "state", "connected"]
                subprocess.run(command, capture_output=True)
            socket_path(agent_name(testbed, host)).unlink(missing_ok=True)
            for leftover in STATE.glob(f"{agent_name(testbed, host)}.*"):
                unload_bpf(leftover.stem)
                shutil.rmtree(leftover, ignore_errors=True)
                leftover.unlink(missing_ok=True)
        subprocess.run(["ip", "netns", "delete", namespace.name], capture_output=True)
    shutil.rmtree(TESTBEDS / testbed, ignore_errors=True)
    is_last = not any(STATE.glob("*.lock"))  # containers may have the sockets' folder mounted
    for folder in (TESTBEDS, *[SOCKETS] * is_last, STATE):
        with suppress(OSError):
            folder.rmdir()


def _processes_in(namespaces: list[Path]) -> list[int]:
    inodes = set()
    for namespace in namespaces:
        with suppress(OSError):
            inodes.add((namespace.stat().st_dev, namespace.stat().st_ino))
    pids = []
    for link in Path("/proc").glob("[0-9]*/ns"):
        with suppress(OSError):
            status = (link / "net").stat()
            if (status.st_dev, status.st_ino) in inodes:
                pids.append(int(link.parent.name))
    return [pid for pid in pids if pid != os.getpid()]
