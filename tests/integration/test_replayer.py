"""The replayer against a peer on loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from mlcc_workloads.replay.replayer import GREETING, Replayer, _dial


@pytest.mark.parametrize("places", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_an_uneven_size_arrives_whole_in_whatever_order_sockets_connect(places):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rank = {"port": port, "sockets": 3, "receivers": {}, "senders": 1, "checked": False}
    replayer = Replayer(rank)
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        connected = pool.submit(replayer.connect)
        for place in places:
            connection = stack.enter_context(_dial("127.0.0.1", port))
            connection.sendall(GREETING.pack(b"h2", place) + bytes([33, 33, 34][place]))
            connection.shutdown(socket.SHUT_WR)  # so that a wrong split fails, and does not hang
        connected.result()
        for connection in replayer._in["h2"]:
            stack.enter_context(connection)
        replayer._exchange(({}, {"h2": 100}), 1.0)
    assert sum(replayer._arrivals.values()) == 100
