"""Slurm and Kubernetes load the verbs library into jobs that do not ask for it."""

import json

import pytest
from guests import sh
from kubernetes import IMAGE, install_chart, kubernetes_cluster
from machines import ROOT, TREE
from pairs import two_hosts
from rig import eventually
from slurm import slurm_cluster
from verbs_programs import LIBRARY

pytestmark = [pytest.mark.kernel, pytest.mark.cluster, pytest.mark.timeout(400)]

SCHEDULERS = ROOT / "deploy" / "schedulers"
INSTALLED = "/usr/lib/mlcc/verbs.so"
TASK = ["srun", "--nodes=2", "--chdir=/", "sh", "-c"]
LOADED = 'echo "$LD_PRELOAD" $(grep -c "r-xp.*/verbs.so" /proc/$$/maps)'

LIKE_PYXIS = """
#define _GNU_SOURCE
#include <sched.h>
#include <stdint.h>
#include <sys/mount.h>
#include <slurm/spank.h>
SPANK_PLUGIN(container, 1)
int slurm_spank_task_init(spank_t task, int count, char **arguments)
{
    char value[9];
    if (spank_getenv(task, "CONTAINER", value, sizeof(value)))
        return 0;
    return unshare(CLONE_NEWNS) || mount("", "/", "", MS_REC | MS_PRIVATE, "") ||
        mount("", "/usr/lib/mlcc", "tmpfs", 0, "") ? -1 : 0;
}
"""
"""It enters a container where pyxis does, and that lacks the library."""


def install(testbed, core):
    """On both hosts, where the package puts it."""
    tree = testbed.folder / "package"
    sh("install", "-D", LIBRARY, f"{tree}{INSTALLED}")
    core.run(*TASK, f"mount -t overlay package -o lowerdir={tree}/usr:/usr /usr")


def build_plugin(target, source, **options):
    sh("cc", "-shared", "-fPIC", f"-I{TREE}/usr/include", "-o", target, "-xc", source, **options)
    return target


def test_slurm_loads_it_into_every_task_that_can_see_it_and_fails_none():
    def loaded(*variables):
        out, errors, code = core.attempt("env", *variables, *TASK, LOADED)
        [line] = set(out.splitlines())
        assert code == 0 and "slurmstepd" not in errors and "LD_PRELOAD" not in errors
        return line.strip()

    with two_hosts() as testbed:
        stack, plugin = testbed.folder / "plugstack.conf", testbed.folder / "spank-mlcc.so"
        container = build_plugin(testbed.folder / "container.so", "-", input=LIKE_PYXIS)
        stack.write_text(f"required {container}\noptional {plugin}\n")
        with slurm_cluster(testbed, f"PlugStackConfig={stack}\n") as core:
            core.run(*TASK, "true")  # with no plugin
            build_plugin(plugin, SCHEDULERS / "spank-mlcc.c")
            assert loaded() == "0"
            install(testbed, core)
            assert loaded() == loaded("MLCC_IGNORE=") == f"{INSTALLED} 1"
            assert loaded("MLCC_IGNORE=1") == loaded("MLCC_IGNORE=yes") == "0"
            assert loaded("LD_PRELOAD=libm.so.6") == f"{INSTALLED} libm.so.6 1"
            assert loaded("CONTAINER=1") == "0"
            batch = f"--export=ALL,LD_PRELOAD={INSTALLED}:libm.so.6"
            for variable, wanted in (
                ("A=1", f"{INSTALLED} libm.so.6 1"),
                ("CONTAINER=1", "libm.so.6 0"),
            ):
                out = core.run("env", variable, "srun", batch, *TASK[1:], LOADED)
                assert out.splitlines() == [wanted] * 2


def test_the_task_prolog_loads_it_too():
    prolog = f"TaskProlog={SCHEDULERS}/task-prolog.sh\n"
    with two_hosts() as testbed, slurm_cluster(testbed, prolog) as core:
        install(testbed, core)
        assert core.run(*TASK, LOADED).splitlines() == [f"{INSTALLED} 1"] * 2
        assert core.run("env", "MLCC_IGNORE=1", *TASK, LOADED).split() == ["0"] * 2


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
