"""A job's socket is watched under its host's congestion control, and taken only to be steered."""

import os
import socket
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from rig import RATE, Agent, Recorder, Stream, abort, connect, eventually, inside, run, tcp_info
from toy_host import Numbers

from ccp_agent.discovery import open_source
from ccp_agent.discovery.ledger import Ledger, Wish
from ccp_agent.host import Handle
from ccp_agent.native import Progressed, Watcher
from ccp_agent.shaping import KernelJobs
from mlcc.model import Grant, Plan
from mlcc_lab.testbed import address_of

pytestmark = pytest.mark.kernel

IDLE = "(def (Report (n 0))) (when true (:= Report.n 0))"
ECT, OPTIONS, ECN_OPTION = 2, "=5xB", 8


@pytest.fixture(scope="module")
def source():
    return open_source()


@pytest.fixture(scope="module")
def host(testbed, datapath, source):
    algorithm, events = Recorder(IDLE), []
    with Agent(testbed, datapath, algorithm, events.append) as agent:
        yield SimpleNamespace(
            watcher=Watcher(agent.control) if datapath == "bpf" else None,
            jobs=KernelJobs(agent.transport, Numbers()),
            control=agent.control,
            flows=algorithm.flows,
            events=events,
        )


@pytest.fixture
def ledger(testbed, host, source):
    with closing(Ledger(f"ml_{testbed.name}_h1", host.control, source)) as ledger:
        yield ledger


@contextmanager
def held(testbed, connection):
    """A process of the socket's namespace holds it, as a rank would."""
    fd = connection.fileno()
    with testbed.popen(
        "h1", ["sh", "-c", "echo; read x"], pass_fds=[fd], stdin=-1, stdout=-1
    ) as rank:
        rank.stdout.readline()
        yield Handle(rank.pid, fd, os.fstat(fd).st_ino)


def join(host, near, far, number):
    host.jobs.watch(os.fstat(near.fileno()).st_ino)
    port = near.getsockname()[1]
    flow = eventually(lambda: far.send(b".") and host.flows.get(port))
    host.jobs.set_plan(number, Plan())  # as an agent does, since the number may have had one
    host.jobs.set_grant(number, Grant(RATE), 0.02, True)
    host.jobs.join(flow.info.sock_id, number, number)
    return flow


def control_of(connection):
    return connection.getsockopt(socket.SOL_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0").decode()


def progress(host, number):
    return [e for e in host.events if isinstance(e, Progressed) and e.transfer == number]


def test_a_socket_is_one_flow_whether_it_is_watched_or_taken(testbed, host, ledger):
    def is_followed():
        count = len(progress(host, 0))
        return eventually(lambda: len(progress(host, 0)) > count + 1)

    with Stream(testbed, "reno") as stream, held(testbed, stream.near) as handle:
        flow = join(host, stream.near, stream.far, 0)
        assert is_followed() and control_of(stream.near) == "reno"
        assert ledger.grant([Wish(handle, taken=True)]) == set()
        eventually(lambda: stream.pacing_rate == RATE)
        assert is_followed() and control_of(stream.near) == host.control
        ledger.grant([Wish(handle)])
        assert is_followed() and control_of(stream.near) == "reno"
        assert host.flows[stream.port] is flow and not flow.closed
    eventually(lambda: flow.closed)


@pytest.mark.parametrize("taken", [False, True], ids=["watched", "taken"])
def test_a_socket_whose_peer_has_failed_lets_its_jobs_burst_end(testbed, host, ledger, taken):
    pairs, first = connect(testbed, "reno", count=3), 1 + 3 * taken
    [(_, reset), (_, not_reading), (cut_off, _)] = pairs
    rules = ["ip", "-n", testbed.namespace("h2"), "rule"]
    rule = ["ipproto", "tcp", "dport", cut_off.getsockname()[1], "blackhole"]
    for number, (near, far) in enumerate(pairs, start=first):
        join(host, near, far, number)
        with held(testbed, near) as handle:
            ledger.grant([Wish(handle, taken)])
    for far in (reset, not_reading):
        far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    assert run(*rules, "add", *rule).returncode == 0
    try:
        for number, (near, far) in enumerate(pairs, start=first):
            near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            near.send(bytes(1 << 20), socket.MSG_DONTWAIT)
            assert eventually(lambda n=number: progress(host, n))[0].busy_sockets == 1
            if far is reset:
                abort(far)
        for number in range(first, first + 3):
            eventually(lambda n=number: not progress(host, n)[-1].busy_sockets)
    finally:
        run(*rules, "delete", *rule)
        abort(*(end for pair in pairs for end in pair if end is not reset))


def test_what_an_agent_has_changed_is_undone_from_its_file(testbed, host, ledger, source):
    [(near, far)] = connect(testbed, "reno")
    with held(testbed, near) as handle:
        ledger.classes = (34, 0)
        ledger.grant([Wish(handle, taken=True, ack_mark=34)])
        assert near.getsockopt(socket.SOL_IP, socket.IP_TOS) >> 2 == 34
        Ledger(f"ml_{testbed.name}_h1", host.control, source).undo_saved()
    assert (control_of(near), near.getsockopt(socket.SOL_IP, socket.IP_TOS)) == ("reno", 0)
    abort(near, far)


@pytest.mark.guest
def test_ecn_survives_on_a_dctcp_host(testbed, host, ledger):
    def marks():
        """The ECN bits of the data packets that reach h2."""
        with inside(testbed, "h2"):
            tap = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
        with tap:
            near.sendall(bytes(1000))
            far.recv(1000, socket.MSG_WAITALL)
            while len(packet := tap.recv(2000)) < 1000:
                pass
        return packet[1] & 3

    with inside(testbed, "h2"):
        server = socket.create_server((address_of("h2"), 0))
    with inside(testbed, "h1"):
        near = socket.socket()
    for end in (server, near):
        end.setsockopt(socket.SOL_TCP, socket.TCP_CONGESTION, b"dctcp")
    near.connect(server.getsockname())
    with server, near, server.accept()[0] as far, held(testbed, near) as handle:
        ledger.grant([Wish(handle, taken=True)])
        assert (control_of(near), marks()) == (host.control, ECT)
        ledger.grant([Wish(handle)])
        assert (control_of(near), near.getsockopt(socket.SOL_IP, socket.IP_TOS)) == ("dctcp", ECT)
        assert marks() == ECT and tcp_info(near, OPTIONS) & ECN_OPTION


@pytest.mark.guest
def test_a_socket_keeps_its_class_under_cgroup_v1(testbed, host, ledger, tmp_path):
    def class_id():
        return run("ss", "-N", testbed.namespace("h1"), "-Ht", "--tos", f"sport = :{port}").stdout

    [(near, far)] = connect(testbed, "reno")
    port, group = near.getsockname()[1], tmp_path / "job"
    subprocess.run(["mount", "-t", "cgroup", "-o", "net_cls", "none", tmp_path], check=True)
    try:
        group.mkdir()
        (group / "net_cls.classid").write_text("0x100001")
        with held(testbed, near) as handle:
            (group / "cgroup.procs").write_text(str(handle.pid))
            for taken in (True, False):
                ledger.grant([Wish(handle, taken)])
                assert (control_of(near) == host.control, "0x100001" in class_id()) == (taken, True)
    finally:
        group.rmdir()
        run("umount", tmp_path)
        abort(near, far)
