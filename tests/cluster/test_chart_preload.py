"""The chart's policy loads the verbs library beside a pod's other preloads, and never over them."""

import json

import pytest
from kubernetes import IMAGE, install_chart, kubernetes_cluster
from pairs import two_hosts
from rig import eventually

pytestmark = [pytest.mark.kernel, pytest.mark.cluster, pytest.mark.timeout(400)]

FILE, LIBRARY = "/etc/ld.so.preload", "/opt/mlcc-rdma/verbs.so"
GPU = {"rdma/hca": 1, "nvidia.com/gpu": 1, "memory": "1Gi", "mlcc/advice": 0}
VGPU = GPU | {"nvidia.com/gpumem": 8000}


def container(name="rank", limits=GPU, **fields):
    return {"name": name, "image": IMAGE, "resources": {"limits": limits}, **fields}


def pod(*containers, labels=None, **spec):
    spec |= {"containers": list(containers), "restartPolicy": "Never"}
    metadata = {"name": "rank", "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def admit(core, item):
    create = ["kubectl", "create", "-f-", "--dry-run=server", "-ojson"]
    return json.loads(core.run(*create, given=json.dumps(item)))


def ways(item):
    """For each container, how it gets the library."""
    return [
        [
            FILE
            for m in each["volumeMounts"]
            if (m["name"], m["mountPath"]) == ("mlcc-library", FILE)
        ]
        + [variable["value"] for variable in each.get("env", [])]
        for each in item["spec"]["containers"]
    ]


@pytest.fixture(scope="module")
def core():
    with two_hosts() as testbed, kubernetes_cluster(testbed) as (core, nodes):
        install_chart(testbed, core, nodes, "rdma.enabled=true", "rdma.resources={rdma/hca}")
        eventually(lambda: "mlcc-library" in str(admit(core, pod(container()))))
        yield core


def test_a_container_that_may_get_a_vgpu_plugins_file_gets_the_variable(core):
    both = admit(core, pod(container("whole"), container("shared", VGPU)))
    assert ways(both) == [[FILE], [LIBRARY]]
    assert ways(admit(core, pod(container(), schedulerName="hami-scheduler"))) == [[LIBRARY]]


def test_a_second_pass_follows_what_a_webhook_has_changed(core):
    first = admit(core, pod(container("whole"), container("shared", VGPU)))
    assert ways(admit(core, first)) == ways(first)
    first["spec"]["schedulerName"] = "hami-scheduler"
    assert ways(admit(core, first)) == [[LIBRARY], [LIBRARY]]


def test_a_pods_own_file_and_variable_load_too(core):
    core.run("kubectl", "create", "configmap", "own", "--from-literal=preload=libanl.so.1")
    rank = container(
        limits={},
        command=["cat", "/proc/self/maps"],
        env=[{"name": "LD_PRELOAD", "value": "libelf.so.1"}],
        volumeMounts=[{"name": "own", "mountPath": FILE, "subPath": "preload"}],
    )
    volumes = [{"name": "own", "configMap": {"name": "own"}}]
    item = pod(rank, labels={"mlcc/rdma": "true"}, volumes=volumes)
    core.run("kubectl", "create", "-f-", given=json.dumps(item))
    core.run(
        "kubectl", "wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/rank", "--timeout=60s"
    )
    maps = core.run("kubectl", "logs", "rank")
    core.run("kubectl", "delete", "pod/rank")
    assert [name in maps for name in ("/libanl", "/libelf", LIBRARY)] == [True] * 3
