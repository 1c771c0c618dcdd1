"""Slurm and Kubernetes load the verbs library into jobs that do not ask for it."""

import json

import pytest
from kubernetes import IMAGE, install_chart, kubernetes_cluster
from machines import ROOT
from pairs import two_hosts
from rig import eventually
from slurm import slurm_cluster
from verbs_programs import LIBRARY

pytestmark = [pytest.mark.kernel, pytest.mark.cluster, pytest.mark.timeout(400)]


def test_slurm_loads_it_into_every_task():
    with two_hosts() as testbed:
        prolog, script = testbed.folder / "prolog", ROOT / "deploy/schedulers/task-prolog.sh"
        prolog.write_text(script.read_text().replace("/usr/lib/mlcc/verbs.so", LIBRARY))
        prolog.chmod(0o755)
        with slurm_cluster(testbed, f"TaskProlog={prolog}\n") as core:
            task = ["srun", "--nodes=2", "--chdir=/", "sh", "-c", "grep -l _verbs /proc/$$/maps; :"]
            assert len(core.run(*task).split()) == 2
            assert not core.run("env", "MLCC_IGNORE=1", *task)


def test_the_chart_loads_it_into_pods_that_use_rdma():
    def pod(labels, limits):
        script = (
            "grep -q verbs.so /proc/$$$$/maps && test -S /run/mlcc/rdma/*h1.socket && echo both"
        )
        container = {"name": "rank", "image": IMAGE, "command": ["sh", "-c", script]}
        spec = {
            "containers": [container | {"resources": {"limits": limits}}],
            "restartPolicy": "Never",
        }
        metadata = {"name": "rank", "labels": labels}
        return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def is_changed(*details):
        return "mlcc-library" in core.run(
            *create, "--dry-run=server", "-oyaml", given=pod(*details)
        )

    create, asks = ["kubectl", "create", "-f-"], {"rdma/hca": 1}
    with two_hosts() as testbed, kubernetes_cluster(testbed) as (core, nodes):
        install_chart(testbed, core, nodes, "rdma.enabled=true", "rdma.resources={rdma/hca}")
        eventually(lambda: is_changed({}, asks))
        assert not is_changed({}, {}) and not is_changed({"mlcc/rdma": "false"}, asks)
        core.run(*create, given=pod({"mlcc/rdma": "true"}, {}))
        eventually(lambda: "both" in core.attempt("kubectl", "logs", "rank")[0], 40)
