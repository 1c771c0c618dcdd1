"""Reads what is known of a process, for `identify`."""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import psutil

from ccp_agent.identity.cgroups import Cgroups, parse_cgroups
from ccp_agent.identity.kubernetes import Pods
from ccp_agent.identity.names import NAMING, VARIABLES, Facts, Identity, identify
from ccp_agent.identity.qos import weighted_by_qos

MAX_ANCESTORS = 8
"""Between a worker and the launcher that still has its environment, there are only a few."""

DOCKER_CONTAINERS = Path("/var/lib/docker/containers")

_GPU = re.compile(r"/dev/(?:nvidia\d+|kfd)")
_WANTED = frozenset(map(str.encode, VARIABLES))


class Processes:
    def __init__(
        self,
        host: str,
        patterns: Collection[str] = (),
        kept_environment: Callable[[int], bytes] = lambda pidfd: b"",
        qos_weights: Mapping[str, float] = {},
        background: Collection[str] = (),
    ) -> None:
        """`kept_environment` gives the one that a process started with, if the kernel has it."""
        self.pods = Pods(host)
        self._host = host
        self._patterns = patterns, background
        self._kept_environment = kept_environment
        self._qos_weights = qos_weights

    def pod_of(self, pid: int) -> str:
        """Its uid, or nothing."""
        with suppress(OSError):
            return _cgroups(pid).pod
        return ""

    def identify(self, pid: int) -> Identity | None:
        try:
            process, cgroups = psutil.Process(pid), _cgroups(pid)
            pod = self.pods.find(cgroups.pod) if cgroups.pod else None
            if cgroups.pod and self.pods.has_api and not pod:
                return None  # its user id would be believed
            facts = Facts(
                self._environment(process),
                process.uids().real,
                cgroups,
                pod,
                _container_name(cgroups, process) if cgroups.container else cgroups.unit,
                own_name=f"{process.name()}@{self._host}:{pid}",
                host=self._host,
            )
            identity = identify(facts, *self._patterns)
            if identity is None or identity.doubt:  # only then is it worth reading its descriptors
                identity = identify(facts._replace(has_gpu=_has_gpu(pid)), *self._patterns)
            return identity and weighted_by_qos(identity, self._qos_weights)
        except (psutil.Error, OSError):
            return None

    def _environment(self, process: psutil.Process) -> dict[str, str]:
        """If its own names no job, that of its nearest ancestor of the same user fills it in.

        A process that sets its title, as Ray's and vLLM's do, writes over the environment that
        /proc shows. The one that it started with is known only if it started after the agent.
        """
        user, found, is_blank = process.uids().real, dict[str, str](), True
        for _ in range(MAX_ANCESTORS):
            text = self._read_environment(process.pid)
            pairs = (entry.partition(b"=") for entry in text.split(b"\0"))
            own = {
                os.fsdecode(name): os.fsdecode(value) for name, _, value in pairs if name in _WANTED
            }
            if any(map(own.get, NAMING)):
                return own | {name: value for name, value in found.items() if value}
            if is_blank:
                found, is_blank = own, b"=" not in text
            if (parent := process.parent()) is None or parent.uids().real != user:
                break
            process = parent
        return found

    def _read_environment(self, pid: int) -> bytes:
        pidfd = os.pidfd_open(pid)
        try:
            return self._kept_environment(pidfd) or Path(f"/proc/{pid}/environ").read_bytes()
        except PermissionError:
            return b""
        finally:
            os.close(pidfd)


def has_exited(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _cgroups(pid: int) -> Cgroups:
    return parse_cgroups(Path(f"/proc/{pid}/cgroup").read_text(errors="replace"))


def _has_gpu(pid: int) -> bool:
    for descriptor in os.scandir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            if _GPU.fullmatch(os.readlink(descriptor)):  # noqa: PTH115
                return True
    return False


def _container_name(cgroups: Cgroups, process: psutil.Process) -> str:
    """Or the start of its id."""
    with suppress(OSError, ValueError, KeyError, IndexError):
        if cgroups.engine == "docker":
            return _docker_name(cgroups.container)
        for parent in process.parents():
            if parent.name() == "conmon":  # Podman's monitor
                return (words := parent.cmdline())[words.index("-n") + 1]
    return cgroups.container[:12]


@lru_cache(1024)
def _docker_name(container: str) -> str:
    settings = json.loads((DOCKER_CONTAINERS / container / "config.v2.json").read_bytes())
    return str(settings["Name"]).lstrip("/")
