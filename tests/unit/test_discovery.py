import os
import socket
import subprocess
import sys
from ipaddress import ip_address

import psutil
import pytest

from ccp_agent.identity.discovery import find_owners
from ccp_agent.identity.processes import job_of_process, slurm_job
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


RETITLED = """
import ctypes, os, sys
if os.fork():
    sys.exit(os.wait()[1])
low, high = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[47:49])
ctypes.memset(low, 0, high - low)
print(os.getpid(), flush=True)
input()
"""


def test_a_worker_that_has_set_its_title_belongs_to_its_launchers_job():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", RETITLED]
    with subprocess.Popen(command, env={"MLCC_JOB": "ray"}, **pipes) as launcher:
        worker = int(launcher.stdout.readline())
        found = psutil.Process(worker).environ(), job_of_process(worker)
        launcher.communicate(b"\n")
    assert found == ({}, Job("ray", user=os.getuid()))


@pytest.mark.parametrize(
    ("cgroups", "name"),
    [
        ("9:cpu:/\n4:freezer:/slurm_n1/uid_1000/job_17/step_extern\n", "17"),
        ("0::/system.slice/slurmstepd.scope/job_18/step_0/user/task_3\n", "18"),
        ("0::/system.slice/n1_slurmstepd.scope/job_19\n", "19"),
        ("0::/user.slice/job_20/session.scope\n", None),
    ],
)
def test_slurms_cgroups_name_the_job(cgroups, name):
    assert slurm_job(cgroups) == name
