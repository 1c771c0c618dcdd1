"""Jobs land where MLCC advises, on a real Slurm and a real Kubernetes, and anywhere without it."""

import json
import signal
from contextlib import contextmanager

import pytest
from kubernetes import IMAGE, kubernetes_cluster
from machines import ROOT
from rig import eventually
from slurm import slurm_cluster, submit

from mlcc_lab.testbed import owned_testbed
from mlcc_workloads.scenarios import Network

pytestmark = [pytest.mark.kernel, pytest.mark.cluster, pytest.mark.timeout(400)]

PLUGINS = ROOT / "deploy" / "schedulers"
TOPOLOGY = """
link = "1Gbit"
rack = [
    {name = "a", uplink = "1Gbit", hosts = ["h2"]},
    {name = "b", uplink = "1Gbit", hosts = ["h1", "h3"]},
]
"""


@contextmanager
def three_hosts():
    """Only h1 and h3 share a rack, which neither scheduler knows."""
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=3, link="1Gbit"), "cubic")
        (testbed.folder / "ranks").mkdir(mode=0o777)
        (testbed.folder / "topology.toml").write_text(TOPOLOGY)
        testbed.start_switch("--advice=127.0.0.1:7412")
        yield testbed


def test_slurm_asks_and_does_without_an_answer():
    with three_hosts() as testbed, slurm_cluster(testbed, "CliFilterPlugins=lua\n") as core:
        script = (PLUGINS / "cli_filter.lua").read_text().replace("gpu", "all")
        core.path("/etc/slurm/cli_filter.lua").write_text(script)

        def nodes(*flags):
            job = submit(core, testbed, "sleep 60", *flags, user="root")
            listed = eventually(lambda: core.run("squeue", "-h", "-j", job, "-o%N").strip())
            core.run("scancel", job)
            eventually(lambda: core.run("sinfo", "-ho", "%D %t").split() == ["3", "idle"])
            return listed

        assert nodes("--exclude=h1") == "h[2-3]"
        assert "advised" not in testbed.log("switch")
        assert nodes() == "h[1,3]"
        testbed.daemons["switch"].send_signal(signal.SIGSTOP)
        assert nodes() == "h[1-2]"


def test_kubernetes_asks_and_does_without_an_answer():
    scheduling = (PLUGINS / "kube-scheduler.yaml").read_text()
    with three_hosts() as testbed, kubernetes_cluster(testbed, scheduling=scheduling) as (core, _):

        def nodes(name):
            apart = {"labelSelector": {"matchLabels": {"job-name": name}}}
            apart["topologyKey"] = "kubernetes.io/hostname"
            pod = {
                "containers": [{"name": "rank", "image": IMAGE, "command": ["sleep", "600"]}],
                "restartPolicy": "Never",
                "affinity": {
                    "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
                },
            }
            template = {"metadata": {"labels": {"mlcc/hosts": "2"}}, "spec": pod}
            job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
            job["spec"] = {"parallelism": 2, "template": template}
            core.run("kubectl", "create", "-f-", given=json.dumps(job))
            query = ["kubectl", "get", "pods", f"-ljob-name={name}", "-o"]
            query.append("jsonpath={.items[?(@.status.phase=='Running')].spec.nodeName}")
            eventually(lambda: len(core.run(*query).split()) == 2, 60)
            return sorted(core.run(*query).split())

        assert nodes("first") == ["h1", "h3"]
        assert "advised 'h[1,3]'" in testbed.log("switch")
        testbed.daemons["switch"].send_signal(signal.SIGSTOP)
        assert len(set(nodes("second"))) == 2
