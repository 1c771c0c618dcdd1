"""One rank of a replayed job: an ordinary TCP program that waits where a GPU would compute.

Standard input gives a `Rank` as one line of JSON. Once connected, it says so and reads the
time to start at, on the monotonic clock that all namespaces share. It then prints one line of JSON
per iteration, and ends when standard input does.
"""

import json
import os
import random
import runpy
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

REPLAYER = [sys.executable, "-I", "-S", __file__]
"""The command. It needs only the standard library, and starts sooner without site packages."""
VERBS_REPLAYER = ["/usr/bin/python3", "-I", __file__]
"""For a `Rank` with `verbs`."""

CHUNK = 1 << 20
SAMPLE_S = 0.004
"""Arrivals are summed over this long, which shows a turn and keeps the reports small."""
CONNECT_S = 30.0
PATTERN_SIZE = 1_048_583
"""A checked stream repeats this many random bytes. It is a prime above CHUNK."""

GREETING = struct.Struct("<12pI")
"""A connection's host, and its place among that host's. Both ends split sizes by that place, and
connections on parallel paths can overtake each other."""

TCP_INFO = struct.Struct("68xI28xI32xI")
"""tcpi_rtt, tcpi_total_retrans and tcpi_segs_out."""

Step = tuple[dict[str, int], dict[str, int]]
"""Bytes to send to each peer, and to receive from each."""


class Rank(TypedDict):
    host: str
    port: int
    sockets: int
    receivers: dict[str, list[str]]
    """The addresses of each peer that it sends to. It has `sockets` to each."""
    senders: int
    """Peers, times the addresses at which they reach it."""
    buckets: list[tuple[float, list[Step]]]
    """When in the compute each is ready, and its exchange."""
    sequential: bool
    """Each bucket's time counts from the end of the exchange before it."""
    jitter: float
    spread: float
    imbalance: float
    hosts: list[str]
    job: str
    """It seeds the sizes, on which all ranks must agree, and with `host` the jitter."""
    iterations: int | None
    checked: bool
    """Every byte is compared with what it should be."""
    verbs: NotRequired[bool]
    """It sends by RDMA, and its sockets only set that up."""


class Replayer:
    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._out: dict[str, list[socket.socket]] = {}
        self._in: dict[str, list[socket.socket]] = {}
        self._buffer = memoryview(bytearray(CHUNK))
        self._arrivals: dict[tuple[int, str], int] = {}
        self._pattern = random.Random(0).randbytes(PATTERN_SIZE) * 2 if rank["checked"] else b""
        self._offsets: dict[socket.socket, int] = {}
        self._queue_pairs: Any = None

    def connect(self) -> None:
        rank = self._rank
        ipv6 = any(":" in own[0] for own in rank["receivers"].values())
        family = socket.AF_INET6 if ipv6 else socket.AF_INET
        with socket.create_server(("", rank["port"]), family=family, backlog=65535) as server:
            for peer, addresses in rank["receivers"].items():
                self._out[peer] = [_dial(own, rank["port"]) for own in addresses * rank["sockets"]]
                for place, connection in enumerate(self._out[peer]):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    connection.sendall(GREETING.pack(rank["host"].encode(), place))
            greeted = {}
            for _ in range(rank["senders"] * rank["sockets"]):
                connection, _ = server.accept()
                if len(data := connection.recv(GREETING.size, socket.MSG_WAITALL)) < GREETING.size:
                    raise ConnectionResetError("a peer has closed its connection")
                greeted[GREETING.unpack(data)] = connection
        for (host, _), connection in sorted(greeted.items()):
            self._in.setdefault(host.decode(), []).append(connection)
        if rank.get("verbs"):
            verbs = runpy.run_path(str(Path(__file__).with_name("verbs.py")))
            self._queue_pairs = verbs["QueuePairs"](self._out, self._in)

    def run(self, start: float) -> None:
        rank, done = self._rank, 0
        jitter_rng = random.Random(f"{rank['job']}/{rank['host']}")
        size_rng, loads = random.Random(rank["job"]), expert_loads(rank)
        while done != rank["iterations"]:
            pace = max(0.0, jitter_rng.gauss(1, rank["jitter"]))
            for ready_s, steps in rank["buckets"]:
                time.sleep(max(0.0, start + ready_s * pace - time.monotonic()))
                scale = 1 + size_rng.uniform(-rank["spread"], rank["spread"])
                for step in steps:
                    uneven = rank["imbalance"] and unbalance(step, rank["host"], *next(loads))
                    self._exchange(uneven or step, scale)
                if rank["sequential"]:
                    start = time.monotonic()
            start, done = time.monotonic(), done + 1
            arrivals = [(at * SAMPLE_S, peer, size) for (at, peer), size in self._arrivals.items()]
            self._arrivals.clear()
            print(json.dumps({"end": start, "arrivals": arrivals, **self._tcp()}), flush=True)

    def _tcp(self) -> dict[str, float]:
        infos = [
            TCP_INFO.unpack(
                connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size)
            )
            for connections in self._out.values()
            for connection in connections
        ]
        rtt_us, retransmissions, segments = map(sum, zip(*infos, strict=True))
        rtt_s = rtt_us / len(infos) / 1e6
        return {"rtt_s": rtt_s, "retransmissions": retransmissions, "segments": segments}

    def _exchange(self, step: Step, scale: float) -> None:
        if self._queue_pairs:
            scaled = ({peer: round(size * scale) for peer, size in side.items()} for side in step)
            self._queue_pairs.exchange(*scaled)
            return
        poller = select.poll()
        work: dict[int, tuple[socket.socket, str | None]] = {}
        left: dict[int, int] = {}
        for sizes, pool, event in zip(
            step, (self._out, self._in), (select.POLLOUT, select.POLLIN), strict=True
        ):
            for peer, size in sizes.items():
                for i, connection in enumerate(pool[peer]):
                    if part := (round(size * scale) + i) // len(pool[peer]):
                        fd = connection.fileno()
                        work[fd] = (connection, peer if pool is self._in else None)
                        left[fd] = part
                        poller.register(fd, event)
        while left:
            for fd, _ in poller.poll():
                left[fd] -= self._move(*work[fd], min(left[fd], CHUNK))
                if not left[fd]:
                    del left[fd]
                    poller.unregister(fd)

    def _move(self, connection: socket.socket, sender: str | None, size: int) -> int:
        offset = self._offsets.get(connection, 0)
        try:
            if sender is None:
                source = memoryview(self._pattern)[offset:] if self._pattern else self._buffer
                size = connection.send(source[:size], socket.MSG_DONTWAIT)
            else:
                discard = 0 if self._pattern else socket.MSG_TRUNC  # without a copy
                size = connection.recv_into(self._buffer, size, socket.MSG_DONTWAIT | discard)
        except BlockingIOError:
            return 0
        self._offsets[connection] = (offset + size) % PATTERN_SIZE
        if sender is None:
            return size
        if not size:
            raise ConnectionResetError(f"{sender} has closed its connection")
        if self._pattern and not self._pattern.startswith(self._buffer[:size], offset):
            raise OSError(f"a byte from {sender} is wrong")
        key = (int(time.monotonic() / SAMPLE_S), sender)
        self._arrivals[key] = self._arrivals.get(key, 0) + size
        return size


def expert_loads(rank: Rank) -> Iterator[tuple[dict[str, float], bool]]:
    """For each exchange, every host's load, and whether tokens go out to it or come back from it.

    The loads have a mean of 1, and hold for a dispatch and the combine that follows it.
    """
    rng, most = random.Random(f"{rank['job']} loads"), rank["imbalance"]
    while True:
        drawn = {host: 1 + rng.uniform(-most, most) for host in rank["hosts"]}
        mean = sum(drawn.values()) / len(drawn)
        loads = {host: load / mean for host, load in drawn.items()}
        yield from [(loads, True), (loads, False)]


def unbalance(step: Step, host: str, loads: dict[str, float], is_dispatch: bool) -> Step:
    def scaled(sizes: dict[str, int], by_peer: bool) -> dict[str, int]:
        return {p: round(size * loads[p if by_peer else host]) for p, size in sizes.items()}

    return scaled(step[0], is_dispatch), scaled(step[1], not is_dispatch)


def _dial(address: str, port: int) -> socket.socket:
    deadline = time.monotonic() + CONNECT_S
    while True:
        try:
            return socket.create_connection((address, port))
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _exit_with_input() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)


def main() -> None:
    replayer = Replayer(json.loads(input()))
    replayer.connect()
    print(json.dumps({"ready": True}), flush=True)
    start = float(input())
    watcher = threading.Thread(target=_exit_with_input, daemon=True)
    watcher.start()
    replayer.run(start)
    watcher.join()


if __name__ == "__main__":
    try:
        main()
    except (OSError, EOFError) as error:
        sys.exit(str(error))
