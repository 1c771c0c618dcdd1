from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address
from typing import Self, final

from mlcc.model import Rule

MAX_JOBS: int
FORECAST_BURSTS: int
MODE_FOLLOW: int
MODE_TURNS: int
MODE_CLASSES: int
MODE_YIELD: int

class ProgramError(ValueError): ...
class DatapathError(Exception): ...

@final
class Program:
    def __new__(cls, source: str) -> Self: ...
    @property
    def uid(self) -> int: ...
    @property
    def report_fields(self) -> list[str]: ...
    @property
    def install_message(self) -> bytes: ...
    def start_message(self, sid: int, fields: Sequence[tuple[str, int]]) -> bytes: ...
    def update_message(self, sid: int, fields: Sequence[tuple[str, int]]) -> bytes: ...

@final
class Created:
    sid: int
    init_cwnd: int
    mss: int
    src_address: IPv4Address | IPv6Address
    src_port: int
    dst_address: IPv4Address | IPv6Address
    dst_port: int

@final
class Measured:
    sid: int
    program_uid: int
    values: list[int]

@final
class Closed:
    sid: int

@final
class BurstStarted:
    job: int
    at: float
    silence_s: float
    acked: int
    first_class: tuple[int, float]
    other_classes: tuple[int, float]

@final
class Progressed:
    transfer: int
    at: float
    acked: int
    job_acked: int
    busy_sockets: int

@final
class Outlasted:
    sid: int

_Event = Created | Measured | Closed | BurstStarted | Progressed | Outlasted

@final
class Transport:
    @staticmethod
    def bpf(name: str) -> Transport: ...
    @staticmethod
    def netlink() -> Transport: ...
    @property
    def extended(self) -> bool: ...
    def fileno(self) -> int: ...
    def receive(self, timeout: float | None = None) -> list[_Event]: ...
    def install(self, program: Program) -> None: ...
    def set_program(
        self, sid: int, program: Program, fields: Sequence[tuple[str, int]]
    ) -> None: ...
    def update(self, sid: int, program: Program, fields: Sequence[tuple[str, int]]) -> None: ...
    def deliver(self, message: bytes, sid: int = 0) -> None: ...
    def release(self, sid: int) -> None: ...
    def renew_lease(self, seconds: float) -> None: ...
    def counters(self) -> dict[str, int]: ...
    def close(self) -> None: ...

@final
class Sensor:
    def __new__(cls, variables: Sequence[str]) -> Self: ...
    def fileno(self) -> int: ...
    def receive(self) -> list[tuple[int, int]]: ...
    def mute(self, pid: int, seconds: float) -> None: ...
    def environment(self, pidfd: int) -> bytes: ...

@final
class Labels:
    def __new__(cls, nic: int) -> Self: ...
    def set(self, socket: int, current: int, next: int, patience_s: float) -> None: ...

@final
class Watcher:
    def __new__(cls, name: str) -> Self: ...
    def watch(self, socket: int) -> None: ...

def unload_bpf(name: str) -> bool: ...
def join_message(sid: int, job: int, transfer: int) -> bytes: ...
def plan_message(job: int, mode: int, rate: float, rule: Rule) -> bytes: ...
def forecast_message(job: int, start: int, bursts: Sequence[tuple[int, int, int]]) -> bytes: ...
def grant_message(
    transfer: int, rate: float, waiting: bool, report_interval_s: float, urgent: bool
) -> bytes: ...
