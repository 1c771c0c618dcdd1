import os
import socket
import subprocess
import sys
from ipaddress import ip_address

import pytest

from ccp_agent.identity.discovery import find_owners
from mlcc.model import Job, gpus_of, job_of

NAMES = {"MLCC_JOB": "ours", "SLURM_JOB_ID": "17", "TORCHELASTIC_RUN_ID": "run"}
CLIENT = "import socket, sys; c = socket.create_connection(('127.0.0.1', sys.argv[1])); input()"


def test_the_first_variable_that_is_set_names_the_job():
    names = [job_of(dict(list(NAMES.items())[skipped:])) for skipped in range(4)]
    assert names == [Job("ours"), Job("17"), Job("run"), None]
    assert job_of({"TORCHELASTIC_RUN_ID": "none"}) is None


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({"SLURM_GPUS_ON_NODE": "8", "CUDA_VISIBLE_DEVICES": "0"}, 8),
        ({"LOCAL_WORLD_SIZE": "4"}, 4),
        ({"LOCAL_WORLD_SIZE": "many", "CUDA_VISIBLE_DEVICES": "GPU-1a,GPU-2b"}, 2),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, 0),
        ({}, 0),
    ],
)
def test_the_environment_tells_a_jobs_gpus(environment, gpus):
    assert gpus_of(environment) == gpus


@pytest.mark.parametrize(
    ("environment", "job"), [({"SLURM_JOB_ID": "17", "MLCC_WEIGHT": "2"}, ("17", 2.0)), ({}, None)]
)
def test_a_connection_leads_to_its_owners_job(environment, job):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, loopback = server.getsockname()[1], ip_address("127.0.0.1")
        command = [sys.executable, "-c", CLIENT, str(port)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as client:
            accepted, (_, own_port) = server.accept()
            with accepted:
                connection = (loopback, own_port), (loopback, port)
                owner = find_owners([connection])[connection]
            client.communicate(b"\n")
    assert owner == (job and (Job(*job, os.getuid()), client.pid, 3, 0))
