"""Ranks that no scheduler starts."""

from contextlib import contextmanager

import pytest
from machines import ROOT, machines
from pairs import HOSTS, PORTS, rank_command, release, start_mlcc, steered_jobs, two_hosts
from rig import eventually
from slurm import rank_script

pytestmark = [pytest.mark.kernel, pytest.mark.cluster]


@contextmanager
def cluster():
    with two_hosts() as testbed, machines(testbed) as (core, *hosts):
        yield testbed, core, hosts


def test_ranks_started_over_ssh_are_joined():
    with cluster() as (testbed, core, hosts):
        start_mlcc(testbed)
        key = testbed.folder / "key"
        core.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", key)
        settings = f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"
        for host in hosts:
            host.path("/etc/ssh/sshd_config").write_text(settings)
            host.sh("""
                getent passwd sshd || useradd --system sshd
                sed -i 's|:/root:|:/var/lib:|' /etc/passwd
                mkdir /run/sshd
                /usr/sbin/sshd
            """)
        client = f"IdentityFile {key}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
        core.path("/etc/ssh/ssh_config").write_text(client)
        eventually(lambda: core.succeeds("ssh", "h2", "true"))

        core.start("pdsh", "-R", "ssh", "-w", "h1,h2", rank_script(testbed, "a"))
        mpirun = ["mpirun.openmpi", "--allow-run-as-root", "-H", "h1,h2", rank_script(testbed, "b")]
        hosts[0].path("/etc/ssh/ssh_config").write_text(client)
        hosts[0].start("env", "MLCC_JOB=named", *mpirun)
        release(testbed)
        named, unnamed = (job["name"] for job in steered_jobs(testbed))
        assert (named, "@h1:" in unnamed) == ("named", True)


def test_podmans_containers_are_named():
    with cluster() as (testbed, _, hosts):
        testbed.start_switch()
        testbed.start_agents(HOSTS, "--jobs", "train-*")
        podman = ["podman", "--cgroup-manager=cgroupfs", "--events-backend=none"]
        shared = [f"--volume={folder}:{folder}" for folder in (ROOT, testbed.folder)]
        limits = ["--ulimit=nofile=1024", "--ulimit=nproc=1024"]
        for host in hosts:
            host.run(*podman, "load", "--input", ROOT / "dist" / "mlcc-image.tar")
            for job in PORTS:
                flags = [f"--name=train-{job}", "--network=host", "--entrypoint=", *limits]
                command = rank_command(testbed, job, host.name, python="python3.11")
                host.start(*podman, "run", *flags, *shared, "mlcc:0.1.0", *command)
        release(testbed)
        assert [job["name"] for job in steered_jobs(testbed)] == ["train-a", "train-b"]
