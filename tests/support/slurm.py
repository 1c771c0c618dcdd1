"""A real Slurm on the testbed, with accounting, since only that gives a job a QOS."""

import shlex
from contextlib import contextmanager

from machines import machines
from pairs import HOSTS, rank_command
from rig import eventually

USER, USER_ID, QOS = "nobody", 65534, "urgent"

SETTINGS = """
ClusterName=test
SlurmctldHost=core
SlurmUser=root
StateSaveLocation=/var/spool
SlurmdSpoolDir=/var/spool
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=core
GresTypes=gpu
ReturnToService=2
NodeName=DEFAULT CPUs=8
NODES
PartitionName=gpu Nodes=ALL Default=YES
"""
ACCOUNTING = """
DbdHost=localhost
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


@contextmanager
def slurm_cluster(testbed, settings="", nodes="NodeName=h[1-2] Gres=gpu:4"):
    """Yields the machine from which jobs are submitted."""
    with machines(testbed) as (core, *hosts):
        text = SETTINGS.replace("NODES", nodes) + settings
        for machine in (core, *hosts):
            machine.path("/etc/slurm/slurm.conf").write_text(text)
            machine.path("/etc/slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
            machine.path("/etc/slurm/gres.conf").write_text("Name=gpu File=/dev/shm/gpu[0-3]\n")
            machine.sh("""
                for i in 0 1 2 3; do mknod /dev/shm/gpu$i c 1 3; done
                mkdir -p /run/munge /var/lib/munge /var/log/munge /var/lib/mysql /run/mysqld
                head -c 64 /dev/zero >/etc/munge/munge.key
                munged --force
            """)
        core.path("/etc/slurm/slurmdbd.conf").write_text(ACCOUNTING)
        core.path("/etc/slurm/slurmdbd.conf").chmod(0o600)
        core.start("mariadbd", "--no-defaults", "--user=root", "--skip-grant-tables")
        eventually(core.path("/run/mysqld/mysqld.sock").exists)
        core.start("slurmdbd", "-D")
        eventually(lambda: core.succeeds("sacctmgr", "list", "cluster"))
        core.sh(f"""
            sacctmgr -i add cluster test
            sacctmgr -i add qos {QOS}
            sacctmgr -i add user {USER} account=root qos={QOS}
        """)
        core.start("slurmctld", "-D")
        for host in hosts:
            host.start("slurmd", "-D")
        eventually(
            lambda: core.attempt("sinfo", "-ho", "%D %t")[0].split() == [str(len(hosts)), "idle"],
            60,
        )
        yield core


def rank_script(testbed, job):
    """A file that runs the rank of whichever host it is on. Any user can run it."""
    path = testbed.folder / f"{job}.sh"
    commands = {host: rank_command(testbed, job, host, python="/usr/bin/python3") for host in HOSTS}
    cases = "".join(f"{host}) exec {shlex.join(words)};; " for host, words in commands.items())
    path.write_text(f"#!/bin/sh\ncase $(hostname) in {cases}esac\n")
    path.chmod(0o755)
    return path


def submit(core, testbed, script, *flags, user=USER, under=()):
    """Returns the job's id. sbatch is run `under` a command like env."""
    output = f"--output={testbed.folder}/ranks/%j.out"
    command = ["sbatch", "--parsable", "--nodes=2", "--chdir=/", output, *flags, f"--wrap={script}"]
    return core.run("setpriv", f"--reuid={user}", *under, *command).strip()
