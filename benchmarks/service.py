"""An inference service, and a client that asks it at random times and prints each wait."""

import random
import socket
import sys
import time

PORT, REPLY_BYTES, REQUESTS_PER_S = 8000, 60_000, 20


def serve() -> None:
    connection, _ = socket.create_server(("", PORT)).accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while connection.recv(1):
        connection.sendall(bytes(REPLY_BYTES))


def ask(address: str) -> None:
    connection, rng = socket.socket(), random.Random(0)
    while connection.connect_ex((address, PORT)):
        time.sleep(0.05)
    while True:
        time.sleep(rng.expovariate(REQUESTS_PER_S))
        start = time.monotonic()
        connection.sendall(b"?")
        connection.recv(REPLY_BYTES, socket.MSG_WAITALL)
        print(time.monotonic() - start, flush=True)


if __name__ == "__main__":
    ask(sys.argv[1]) if sys.argv[1:] else serve()
