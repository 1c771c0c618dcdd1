import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from pairs import release, start_mlcc, steered_jobs, two_hosts
from slurm import QOS, USER_ID, rank_script, slurm_cluster, submit

pytestmark = [pytest.mark.kernel, pytest.mark.cluster]


@contextmanager
def cluster(*agent_flags):
    with two_hosts() as testbed, slurm_cluster(testbed) as core:
        start_mlcc(testbed, agent_flags=agent_flags)
        yield testbed, core


def test_the_user_the_gpus_and_the_qos_reach_the_switch():
    with cluster(f"--qos-weights={QOS}=2") as (testbed, core):
        flags = ["--gpus-per-node=2", f"--qos={QOS}"]
        ids = [
            submit(core, testbed, f"{launcher} {rank_script(testbed, job)}", *flags)
            for job, launcher in (("a", "srun"), ("b", "mpirun.openmpi"))
        ]
        release(testbed)
        keys = "name", "user", "gpus", "qos", "weight"
        seen = [tuple(job[key] for key in keys) for job in steered_jobs(testbed)]
        assert seen == [(number, USER_ID, 4, QOS, 2) for number in ids]


def test_parallel_steps_are_jobs_of_their_own_and_torchrun_keeps_the_name():
    with cluster() as (testbed, core):
        torchrun = f"{Path(sys.executable).with_name('torchrun')} --nnodes=2 --master-addr=h1"
        torchrun += " --node-rank=$SLURM_NODEID --no-python"
        steps = [f"sh -c '{torchrun} {rank_script(testbed, 'a')}'", rank_script(testbed, "b")]
        script = "".join(f"srun --overlap {step} & " for step in steps) + "wait"
        number = submit(core, testbed, script, user="root")
        release(testbed, within_s=90)
        assert [job["name"] for job in steered_jobs(testbed)] == [number, f"{number}.1"]
