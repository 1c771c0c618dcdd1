"""What a switch without TLS lets the other users of its machine do."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest
from commands import MLCC, output
from switches import running_switch

from switch_emulator.server.local_users import user_of

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

NOBODY, STRANGER = 65534, 65533
TOPOLOGY = 'link = "1Gbit"\nrack = [{name = "a", uplink = "1Gbit", hosts = ["h1", "h2"]}]'
AS_A_HOST = """
import sys, grpc
from mlcc.rpc import PROTOCOL, switch_pb2 as pb, switch_pb2_grpc
stub = switch_pb2_grpc.SwitchStub(grpc.insecure_channel(sys.argv[1]))
hello = iter([pb.AgentMessage(hello=pb.Hello(host="h1", protocol=PROTOCOL))])
print(stub.Schedule(hello).code().name, stub.Route.future(pb.RouteRequest(host="h1")).code().name)
"""


def as_user(user):
    """The capability lets it read a checkout that is in another's home."""
    rights = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *rights]


def said(user, *command):
    done = subprocess.run([*as_user(user), *command], capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture
def flags(tmp_path):
    (path := tmp_path / "topology.toml").write_text(TOPOLOGY)
    return ["--topology", path, "--advice=127.0.0.1:0"]


def advice_of(switch):
    address = re.search(r"advice is on (\S+)", switch.stderr.readline())[1]
    return ["curl", "-s", "--noproxy", "*", "-d", "h[1-2]", f"http://{address}/slurm?count=2"]


def test_another_user_may_only_read(flags):
    with running_switch(*flags) as switch:
        where, advice = f"--switch={switch.address}", advice_of(switch)
        assert "only root and the switch's own user" in said(NOBODY, *MLCC, "pause", where)
        posing = said(NOBODY, sys.executable, "-c", AS_A_HOST, switch.address)
        assert posing.split() == ["PERMISSION_DENIED"] * 2
        assert "only root and the switch's own user" in said(NOBODY, *advice)
        assert not json.loads(said(NOBODY, *MLCC, "status", "--json", where))["paused"]
        assert said(0, *advice) == "h[1-2]"


def test_an_insecure_switch_obeys_anyone(flags):
    with running_switch("--insecure", *flags) as switch:
        assert "paused all" in said(NOBODY, *MLCC, "pause", f"--switch={switch.address}")
        assert said(NOBODY, *advice_of(switch)) == "h[1-2]"


def test_a_users_switch_obeys_that_user_and_root():
    with running_switch("--listen=localhost:0", wrapper=as_user(NOBODY)) as switch:
        port = switch.address.rpartition(":")[2]
        assert "paused all" in said(NOBODY, *MLCC, "pause", f"--switch=127.0.0.1:{port}")
        assert "only root" in said(STRANGER, *MLCC, "resume", f"--switch={switch.address}")
        assert "resumed all" in output("resume", f"--switch={switch.address}")


@pytest.mark.parametrize(
    ("family", "listening", "target"),
    [
        (socket.AF_INET, "127.0.0.2", "127.0.0.2"),
        (socket.AF_INET, "127.0.0.1", "::ffff:127.0.0.1"),
        (socket.AF_INET6, "::1", "::1"),
    ],
)
def test_a_socket_is_its_users_and_once_closed_nobodys(family, listening, target):
    with socket.create_server((listening, 0), family=family) as listener:
        server = listener.getsockname()[:2]
        with socket.create_connection((target, server[1])) as client:
            os.fchown(client.fileno(), STRANGER, -1)
            accepted, peer = listener.accept()
            assert user_of(peer[:2], server) == STRANGER
        with accepted:
            assert user_of(peer[:2], server) is None
        assert user_of(server, peer[:2]) is None  # where the kernel finds root's listener
