"""No local user can stall the agent's servers for hooks and RDMA, or take their place."""

import asyncio
import fcntl
import os
import queue
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
from networks import own_network
from rig import eventually
from slow_files import fuse_holder, lingering
from verbs_programs import page_memory

from ccp_agent.host import listeners
from ccp_agent.progress import Hooks
from ccp_agent.rdma import server
from mlcc import hooks
from mlcc.model import ADDRESS, GROUP, MAGIC, MESSAGE, Job

pytestmark = pytest.mark.kernel

PATIENCE_S = 20
USER = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]


class Servers:
    """On one loop, as in the agent. Every process belongs to one job."""

    def __init__(self):
        self.volumes = queue.Queue()
        self.rdma = str(server.socket_path("a"))
        self._loop = asyncio.new_event_loop()
        self._serving = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        eventually(server.socket_path("a").exists)
        with self.paused():
            return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._serving.cancel)
            self._thread.join(PATIENCE_S)
        assert not self._thread.is_alive()

    @contextmanager
    def paused(self):
        """So that a sender can close its own copy of a descriptor before the servers read."""
        meeting = threading.Barrier(2, timeout=PATIENCE_S)
        self._loop.call_soon_threadsafe(lambda: (meeting.wait(), meeting.wait()))
        meeting.wait()
        yield
        meeting.wait()

    def connect(self):
        peer = socket.socket(socket.AF_UNIX)
        peer.settimeout(PATIENCE_S)
        peer.connect(self.rdma)
        return peer

    def follows(self, peer):
        with os.fdopen(page_memory()) as page:
            peer.send(server.HELLO.pack(page.fileno()))
            return peer.recv(1)

    def check(self):
        """Each server still does its job."""
        hooks._report(1)
        assert self.volumes.get(timeout=PATIENCE_S) == 1
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as named:
            named.sendto(MESSAGE.pack(MAGIC, 2, 0), ADDRESS)
        assert self.volumes.get(timeout=PATIENCE_S) == 2
        with self.connect() as peer:
            assert self.follows(peer)

    def _run(self):
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._serving)
        self._loop.close()

    async def _serve(self):
        heard = Hooks(lambda _, volume: self.volumes.put(volume), lambda _: Job("a", user=0))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(heard.serve())
            tasks.create_task(server.serve_processes("a", id, id))


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "SOCKETS", tmp_path)
    with own_network():
        yield


@pytest.fixture(params=["this kernel", "before Linux 6.16"])
def servers(request, monkeypatch):
    if request.param != "this kernel":
        monkeypatch.setattr(listeners, "SO_PASSRIGHTS", 9999)
    with Servers() as running:
        yield running


def hand_over(peer, slow, data=b"\0", flags=0):
    with suppress(PermissionError):
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, server.HELLO.pack(slow.fileno()))
        peer.sendmsg([data], [rights], flags)
        slow.close()


@pytest.mark.parametrize("data", [b"", MESSAGE.pack(MAGIC, 9, 0), bytes(999)], ids=len)
def test_a_lingering_socket_in_a_hooks_message_stalls_nothing(servers, data):
    with lingering() as slow, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as peer:
        peer.connect(ADDRESS)
        with servers.paused():
            hand_over(peer, slow, data)
        servers.check()


@pytest.mark.parametrize(
    "place", ["hello", "after a bad hello", "ring", "out of band", "over the limit"]
)
def test_a_lingering_socket_on_the_rdma_socket_stalls_nothing(servers, monkeypatch, place):
    with lingering() as slow, ExitStack() as stack:
        if place in ("ring", "out of band"):
            assert servers.follows(peer := stack.enter_context(servers.connect()))
        with monkeypatch.context() as patch:
            with servers.paused():
                if place not in ("ring", "out of band"):
                    peer = stack.enter_context(servers.connect())
                if place == "over the limit":
                    patch.setattr(server, "MAX_OF_USER", 0)
                if place == "after a bad hello":
                    peer.send(server.HELLO.pack(-1))
                hand_over(peer, slow, flags=socket.MSG_OOB * (place == "out of band"))
                peer.send(b"\0")
                peer.shutdown(socket.SHUT_WR)
            with suppress(ConnectionResetError):
                assert not peer.recv(1)
        servers.check()


def test_a_lingering_socket_that_was_never_read_does_not_delay_the_stop(servers, monkeypatch):
    monkeypatch.setattr(listeners, "MAX_CHILDREN", 0)  # so that nothing more is accepted or dropped
    servers.connect().close()
    with lingering() as first, lingering() as second, ExitStack() as stack:
        with servers.paused():
            hand_over(stack.enter_context(servers.connect()), first)
            named = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            named.connect(ADDRESS)
            hand_over(named, second)
        servers.stop()


def test_a_fuse_file_that_is_sent_or_named_as_a_page_stalls_nothing(servers, tmp_path, caplog):
    with fuse_holder(tmp_path, f"@{ADDRESS[1:]}", servers.rdma):
        eventually(lambda: "no page" in caplog.text)
        servers.check()
        servers.stop()


def test_a_lease_on_a_page_stalls_nothing(servers):
    with os.fdopen(page_memory()) as writable:
        leased = open(f"/proc/self/fd/{writable.fileno()}")  # noqa: SIM115, PTH123
    with leased, servers.connect() as peer:
        fcntl.fcntl(leased, fcntl.F_SETSIG, 28)  # SIGWINCH, which is ignored
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        peer.send(server.HELLO.pack(leased.fileno()))
        assert not peer.recv(1)


IMPOSTOR = f"""
import select, socket
named = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
named.bind({ADDRESS!r})
member = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, socket.NETLINK_USERSOCK)
held, joined = [named, member], []
try:
    member.bind((0, 1 << {GROUP} - 1))
    joined.append({GROUP})
except PermissionError:
    member.bind((0, 0))
print(joined, flush=True)
input()
print(len(select.select(held, [], [], 0)[0]))
"""


def test_a_user_who_comes_first_neither_hears_the_jobs_nor_keeps_the_agent_from_it():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*USER, "/usr/bin/python3", "-Ic", IMPOSTOR], **pipes) as impostor:
        assert impostor.stdout.readline() == "[]\n"
        hooks._report(1)
        with Servers() as servers:
            hooks._report(2)
            assert servers.volumes.get(timeout=PATIENCE_S) == 2
        assert impostor.communicate("\n")[0] == "0\n"


def test_a_container_on_the_hosts_network_needs_no_mount_and_another_network_is_not_heard():
    report = "from mlcc import hooks; hooks._report({})"
    container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    container += ["sh", "-ec", 'mount -t tmpfs own /run; exec "$@"', "sh"]
    with Servers() as servers:
        subprocess.run(["unshare", "--net", sys.executable, "-c", report.format(1)], check=True)
        subprocess.run([*container, sys.executable, "-c", report.format(2)], check=True)
        assert servers.volumes.get(timeout=PATIENCE_S) == 2
