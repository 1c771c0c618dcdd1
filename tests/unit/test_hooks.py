import asyncio
import sys

import pytest
import scheme_ranks
import torch
from networks import own_network

from ccp_agent.host import group_listener
from ccp_agent.identity import Processes
from ccp_agent.progress import Hooks
from mlcc import hooks
from mlcc.model import GROUP, MESSAGE, Job

SPEAKER = """
import os, socket, struct, sys
from mlcc import hooks
os.setuid(int(sys.argv[2]))
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as agent:
    for noise in (b"", bytes(24), bytes(9999)):
        agent.sendto(noise, "\\0mlcc-hooks")
    if sys.argv[1] == "named":
        agent.sendto(struct.pack("=8pQQ", b"mlcc/1", 1234, 0), "\\0mlcc-hooks")
    else:
        hooks._report(1234)
input()
"""


@pytest.fixture
def network():
    with own_network() as path:
        yield path


def volumes_heard(listener):
    volumes = []
    with pytest.raises(BlockingIOError):
        while True:
            volumes.append(MESSAGE.unpack(listener.recv(99))[1])
    return volumes


@pytest.mark.kernel
def test_ddp_reports_only_the_iterations_that_exchange_gradients():
    scheme_ranks.on_ranks(1, abs)  # the server that forks all ranks must start in this namespace
    with own_network() as network, group_listener(GROUP) as deaf_agent:
        scheme_ranks.on_ranks(2, scheme_ranks.train_with_hook, network)
        assert volumes_heard(deaf_agent) == [49 * 8] * 4


@pytest.mark.kernel
def test_a_hook_waits_neither_for_an_absent_agent_nor_for_a_deaf_one(network):
    for _ in range(5000):
        hooks._report(1)
    with group_listener(GROUP) as deaf_agent:
        for _ in range(5000):
            hooks._report(1)
        assert 0 < len(volumes_heard(deaf_agent)) < 5000


def test_a_hook_names_what_it_should_have_been_given():
    with pytest.raises(
        TypeError, match="takes a DistributedDataParallel model, not a plain Linear"
    ):
        hooks.ddp(torch.nn.Linear(1, 1))


def job_of(pid):
    return Processes("h1").identify(pid).job


@pytest.mark.kernel
@pytest.mark.parametrize(("way", "user"), [("hook", 0), ("hook", 4321), ("named", 4321)])
def test_a_message_counts_for_its_senders_job_and_user(network, way, user):
    async def listen():
        heard = asyncio.Queue()
        hooks = Hooks(lambda *told: heard.put_nowait(told), job_of)
        serving = asyncio.create_task(hooks.serve())
        await asyncio.sleep(0)
        speaker = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", SPEAKER, way, str(user)),
            stdin=asyncio.subprocess.PIPE,
            env={"MLCC_JOB": "a"},
        )
        told = await asyncio.wait_for(heard.get(), 30)
        await speaker.communicate(b"\n")
        serving.cancel()
        return told

    assert asyncio.run(listen()) == (Job("a", user=user), 1234)
