"""What a real Slurm's commands print is read as it comes."""

import pytest
from pairs import two_hosts
from rig import eventually
from slurm import slurm_cluster, submit

from mlcc_lab.traces import read_layout, read_trace

pytestmark = [pytest.mark.kernel, pytest.mark.cluster]

NAMES = ['"big', "a|b,c", "größe"]
FIELDS = "--format=JobID,JobName,Submit,Elapsed,AllocTRES"
FORMS = [
    ["--parsable2", FIELDS],
    ["--parsable", "--noheader", FIELDS],
    ["--parsable2", "--delimiter=,", FIELDS],
    ["--parsable2", "--format=ALL"],
    ["--parsable2", "--format=JobName,JobIDRaw,Start,End,ReqTRES"],
    [f"{FIELDS}%200"],
]
TREE = """
SwitchName=a Nodes=h1
SwitchName=b Nodes=h2
SwitchName=spine Switches=a
SwitchName=core Switches=spine,b
"""


def test_sacct_and_scontrol(tmp_path):
    def printed(*command):
        (tmp_path / "printed").write_text(core.run(*command))
        return tmp_path / "printed"

    with two_hosts() as testbed, slurm_cluster(testbed, "AccountingStorageTRES=gres/gpu") as core:
        for name in NAMES:
            submit(core, testbed, "srun sleep 2", "--gpus-per-node=1", f"--job-name={name}")
        submit(core, testbed, "sleep 2")
        eventually(lambda: core.run("sacct", "-aXno", "State").split() == ["COMPLETED"] * 4, 60)
        for flags in FORMS:
            jobs, notes = read_trace(printed("sacct", "--allusers", *flags))
            assert [job.gpus for job in jobs] == [2, 2, 2], flags
            assert notes == ["left out: steps of jobs (7)", "left out: jobs without GPUs (1)"]

        core.run("scontrol", "shutdown", "slurmctld")
        eventually(lambda: not core.succeeds("scontrol", "ping"))
        core.path("/etc/slurm/topology.conf").write_text(TREE)
        core.sh("printf '\\nTopologyPlugin=topology/tree\\n' >>/etc/slurm/slurm.conf")
        core.start("slurmctld", "-D")
        eventually(lambda: core.succeeds("scontrol", "ping"), 60)
        layout = read_layout(printed("scontrol", "show", "topology"), None, None)
        assert layout == ({("spine", "a"): ["h1"], ("", "b"): ["h2"]}, [])
