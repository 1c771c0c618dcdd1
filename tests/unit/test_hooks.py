import asyncio
import os
import socket
import sys
import uuid

import pytest
import scheme_ranks
import torch

from ccp_agent.identity import Processes
from ccp_agent.progress import Hooks
from mlcc import hooks
from mlcc.model import MESSAGE, Job

SPEAKER = """
import os, socket, sys
from mlcc import hooks
hooks.ADDRESS = "\\0" + sys.argv[1]
os.setuid(int(sys.argv[2]))
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as agent:
    for noise in (b"", bytes(24), bytes(9999)):
        agent.sendto(noise, hooks.ADDRESS)
hooks._report(1234)
input()
"""


@pytest.fixture
def address():
    return f"\0{uuid.uuid4()}"


@pytest.fixture
def deaf_agent(address):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(address)
        yield listener


def volumes_heard(listener):
    volumes = []
    with pytest.raises(BlockingIOError):
        while True:
            volumes.append(MESSAGE.unpack(listener.recv(99))[1])
    return volumes


def test_ddp_reports_only_the_iterations_that_exchange_gradients(address, deaf_agent):
    scheme_ranks.on_ranks(2, scheme_ranks.train_with_hook, address)
    assert volumes_heard(deaf_agent) == [49 * 8] * 4


def test_a_hook_waits_neither_for_an_absent_agent_nor_for_a_deaf_one(
    monkeypatch, address, deaf_agent
):
    for target in (f"{address}-absent", address):
        monkeypatch.setattr(hooks, "ADDRESS", target)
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


@pytest.mark.parametrize("user", [os.getuid(), pytest.param(4321, marks=pytest.mark.kernel)])
def test_a_message_counts_for_its_senders_job_and_user(address, user):
    async def listen():
        heard = asyncio.Queue()
        hooks = Hooks(lambda *told: heard.put_nowait(told), job_of)
        serving = asyncio.create_task(hooks.serve(address))
        await asyncio.sleep(0)
        speaker = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", SPEAKER, address[1:], str(user)),
            stdin=asyncio.subprocess.PIPE,
            env={"MLCC_JOB": "a"},
        )
        told = await asyncio.wait_for(heard.get(), 30)
        await speaker.communicate(b"\n")
        serving.cancel()
        return told

    assert asyncio.run(listen()) == (Job("a", user=user), 1234)


def test_the_agent_goes_on_if_the_socket_is_taken(address, deaf_agent, caplog):
    asyncio.run(Hooks(print, job_of).serve(address))
    assert "hooks are not heard" in caplog.text
