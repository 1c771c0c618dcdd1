"""Jobs of two `rank.py` each, on h1 and h2, however they are launched."""

import json
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from rig import eventually
from watching import on, status

from mlcc_lab.testbed import address_of, owned_testbed
from mlcc_workloads.scenarios import Network

RANK = Path(__file__).with_name("rank.py")
HOSTS = ["h1", "h2"]
PEER = {"h1": "h2", "h2": "h1"}
PORTS = {"a": 9001, "b": 9002}


@contextmanager
def two_hosts(control="cubic"):
    """With no daemons yet."""
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=2, link="1Gbit"), control)
        (testbed.folder / "ranks").mkdir()
        (testbed.folder / "ranks").chmod(0o777)
        yield testbed


def start_mlcc(testbed, *switch_flags, agent_flags=()):
    testbed.start_switch(*switch_flags)
    testbed.start_agents(HOSTS, *agent_flags)
    testbed.await_switch(HOSTS)


def rank_command(testbed, job, host, peer=None, python=sys.executable):
    arguments = [f"{job}-{host}", PORTS[job], peer or address_of(PEER[host])]
    return list(map(str, [python, "-IBS", RANK, testbed.folder / "ranks", *arguments]))


def start_rank(testbed, job, host, *flags, node=None, peer=None):
    command = [*rank_command(testbed, job, host, peer), *flags]
    return testbed.popen(node or host, command, env=os.environ | {"MLCC_JOB": job})


def release(testbed, ranks=4, within_s=30):
    """All start their first iteration together."""
    folder = testbed.folder / "ranks"
    eventually(lambda: len(list(folder.glob("*.log"))) == ranks, within_s)
    (folder / "next").write_text(str(time.monotonic() + 0.1))
    (folder / "next").rename(folder / "start")


def iteration_ends(testbed, job):
    lines = (testbed.folder / "ranks" / f"{job}-h1.log").read_text().split("\n")[:-1]
    return [json.loads(line)["end"] for line in lines]


def steered_jobs(testbed, within_s=40, look=status):
    """Waits until two jobs take turns, each with a transfer either way between the hosts."""

    def both():
        jobs = look(testbed).get("jobs", [])
        are_steered = [
            job["volume"] > 0
            and job["steering"] == "TURNS"
            and {t["source"]: t["destination"] for t in job["transfers"] if not t["side"]} == PEER
            for job in jobs
        ]
        return are_steered == [True, True] and jobs

    return eventually(both, within_s)


def controls(testbed, node, port):
    """Those of its connections with that port at either end, as `ss` shows them."""
    query = ["state", "established", f"( sport = :{port} or dport = :{port} )"]
    return [line.split()[0] for line in on(testbed, node, "ss", "-Hti", *query).splitlines()[1::2]]
