"""Background traffic on real sockets: who is held, and that nothing of it lasts."""

import math
import os
import re
import subprocess

import pytest
from commands import MLCC
from rig import eventually
from watching import on, playing, status

from mlcc_lab.testbed import SWITCH, address_of, owned_testbed
from mlcc_workloads.scenarios import JobSpec, Network

pytestmark = pytest.mark.kernel

STORE, ALONE = "h4", "it meets no job that could be steered"
TRAINER = JobSpec(name="a", pattern="ring", hosts=["h1", "h3"], compute="50ms", size="4MB")

TRANSFER = """
import hashlib, socket, sys
role, address, sends = sys.argv[1:]
if role == "store":
    server = socket.create_server((address, 9000))
    print(flush=True)
    connection, _ = server.accept()
else:
    connection = socket.create_connection((address, 9000))
block = hashlib.shake_128().digest(1 << 20)
while True:
    if sends == role:
        connection.sendall(block)
    else:
        assert connection.recv(len(block), socket.MSG_WAITALL) == block
"""


@pytest.fixture
def testbed():
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=4, racks=2, link="200Mbit", uplink="200Mbit"), "cubic")
        testbed.start_switch()
        testbed.start_agents(["h1", "h2", "h3"])
        yield testbed


def start_transfer(testbed, sender, *wrapper, job=""):
    """Between h2 and the store. The receiver ends if a byte is wrong."""
    script, rest = [MLCC[0], "-c", TRANSFER], [address_of(STORE), sender]
    store = testbed.popen(STORE, [*script, "store", *rest], stdout=subprocess.PIPE)
    store.stdout.readline()
    store.stdout.close()
    environment = os.environ | {"MLCC_JOB": job}
    return store, testbed.popen("h2", [*wrapper, *script, "client", *rest], env=environment)


def window(testbed, node, field):
    """Of the transfer; NaN until it has connected."""
    found = re.search(rf"\b{field}:(\d+)", on(testbed, node, "ss", "-ti", "src", address_of(node)))
    return int(found[1]) if found else math.nan


@pytest.mark.parametrize("named", ["job", "background"])
def test_a_download_gives_way_to_a_job_until_the_agent_is_killed(testbed, named):
    wrapper = [*MLCC, "run", "--background", "--"] * (named == "background")
    ends = start_transfer(testbed, "store", *wrapper, job="loader" * (named == "job"))
    with playing(testbed, [TRAINER]):
        eventually(lambda: window(testbed, STORE, "snd_wnd") < 5000)
        eventually(lambda: 5000 < window(testbed, STORE, "snd_wnd") < 50_000)
        testbed.daemons.pop("h2").kill()
        eventually(lambda: window(testbed, STORE, "snd_wnd") > 200_000)
    assert [end.poll() for end in ends] == [None, None]


@pytest.mark.parametrize("named", ["job", "background"])
def test_an_upload_gives_way_to_a_job_whose_sockets_are_left_as_they_are(testbed, named):
    wrapper = [*MLCC, "run", "--background", "--"] * (named == "background")
    start_transfer(testbed, "client", *wrapper, job="saver" * (named == "job"))
    with playing(testbed, [TRAINER]):
        eventually(lambda: [j["reason"] for j in status(testbed)["jobs"]] == [ALONE, ""])
        eventually(lambda: "ml_" not in on(testbed, "h1", "ss", "-ti"))
        eventually(lambda: window(testbed, "h2", "cwnd") == 2)
        on(testbed, "core", *MLCC, "pause", "--switch", SWITCH)
        eventually(lambda: "ml_" not in on(testbed, "h2", "ss", "-ti"))


def test_a_download_that_nobody_has_named_is_listed_and_not_touched(testbed):
    def loads():
        return {link["name"]: link["unsteeredLoad"] for link in status(testbed)["links"]}

    start_transfer(testbed, "store")
    with playing(testbed, [TRAINER]):
        [sender] = eventually(lambda: status(testbed)["unsteered"])
        eventually(lambda: loads()["rack/r1/down"] > 0.1 > loads()["rack/r1/up"])
        assert window(testbed, STORE, "snd_wnd") > 200_000
    assert "--background" in sender["remedy"]


def test_jobs_that_meet_on_an_unknown_uplink_show_that_the_topology_is_missing():
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=4, racks=2, link="200Mbit", uplink="200Mbit"), "cubic")
        testbed.start_switch(has_topology=False)
        testbed.start_agents(testbed.hosts, "--link-rate", "200Mbit")
        rival = TRAINER.model_copy(update={"name": "b", "hosts": ["h2", "h4"]})
        with playing(testbed, [TRAINER, rival]):
            eventually(
                lambda: all(
                    "topology" in j["reason"] for j in status(testbed)["jobs"] or [{"reason": ""}]
                )
            )
            [warning] = status(testbed)["warnings"]
        assert "mlcc import topology" in warning
        assert "is measured at" not in testbed.log("switch")
