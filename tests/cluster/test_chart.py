"""The chart's certificates and saved state, on one cluster that was upgraded from 1cc5f2c."""

import json
import re
import shutil
from base64 import b64encode

import pytest
from commands import output
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from kubernetes import (
    agent_flags,
    await_agents,
    await_switch,
    kubernetes_cluster,
    replace_switch,
    start_chart,
    status,
)
from machines import CORE_ADDRESS, ROOT
from pairs import two_hosts
from rig import eventually

from mlcc.rpc import SCHEDULER_URI
from switch_emulator.authority import PEM, new_key

pytestmark = [pytest.mark.kernel, pytest.mark.cluster, pytest.mark.timeout(600)]

KUBECTL = ["kubectl", "--namespace=mlcc"]
INSIDE = [*KUBECTL, "exec", "deploy/mlcc-switch", "--"]


def manual(part):
    """The commands of the manual's one example that has this in it."""
    text = (ROOT / "docs/deployment.md").read_text() + (ROOT / "CHANGELOG.md").read_text()
    examples = re.findall(r"```sh\n(.*?)```", text, re.S)
    [commands] = [example for example in examples if part in example]
    return commands


def upgrade(core, *values):
    flags = ["--namespace=mlcc", "--reuse-values", *(f"--set={value}" for value in values)]
    core.run("helm", "upgrade", "mlcc", "deploy/chart", *flags)


def sql(core, statement, inside=INSIDE):
    code = "import sqlite3, sys\nwith sqlite3.connect('/state/switch.sqlite') as file:\n"
    code += "    print(file.execute(sys.argv[1]).fetchall())"
    return core.run(*inside, "/opt/mlcc/bin/python", "-c", code, statement).strip()


def copies(core):
    items = json.loads(core.run(*KUBECTL, "get", "configmaps", "-ojson"))["items"]
    named = {item["metadata"]["name"]: item for item in items}
    return {name: item for name, item in named.items() if name.startswith("mlcc-state-")}


def scheduler_folder(core):
    core.sh(f"cd /var/lib\n{manual('-c scheduler')}")
    files = (core.path(f"/var/lib/scheduler/{name}.pem") for name in ("ca", "cert"))
    return [x509.load_pem_x509_certificate(file.read_bytes()) for file in files]


@pytest.fixture(scope="module")
def testbed():
    with two_hosts() as testbed:
        yield testbed


@pytest.fixture(scope="module")
def cluster(testbed):
    with kubernetes_cluster(testbed) as (core, nodes):
        start_chart(testbed, core, nodes, chart="tests/fixtures/1cc5f2c/chart")
        await_switch(core)
        core.run(*INSIDE, "mlcc", "savings")  # which makes the file
        sql(core, "INSERT INTO pauses VALUES ('')")
        core.sh(f"cd /var/lib\n{manual('mlcc-state-0')}")
        upgrade(core, "switch.advice=true")
        await_switch(core)
        await_agents(core)
        yield core, nodes


@pytest.fixture
def core(cluster):
    return cluster[0]


@pytest.fixture
def nodes(cluster):
    return cluster[1]


def test_an_upgrade_keeps_a_pause_and_drops_the_shared_certificate(core):
    assert status(core)["paused"]
    secrets = core.run(*KUBECTL, "get", "secrets", "--field-selector=type=Opaque", "-oname")
    assert secrets.split() == ["secret/mlcc-authority"]


def test_the_schedulers_folder_gets_advice(core, nodes):
    scheduler_folder(core)
    for name in ("ca", "cert", "key"):
        nodes[0].path(f"/opt/{name}").write_text(
            core.path(f"/var/lib/scheduler/{name}.pem").read_text()
        )
    ask = ["curl", "-fsS", "--cacert", "/opt/ca", "--resolve", "mlcc-switch:7412:10.96.0.200"]
    ask += ["--data", "h1,h2", "https://mlcc-switch:7412/slurm?count=2"]
    assert nodes[0].run(*ask, "--cert", "/opt/cert", "--key", "/opt/key").strip() == "h[1-2]"
    assert not nodes[0].succeeds(*ask)


def test_a_sync_by_helm_template_changes_nothing(core, testbed):
    template = ["helm", "template", "mlcc", "deploy/chart", "--namespace=mlcc"]
    template.append(f"--set={agent_flags(testbed)}")
    rendered = core.run(*template)
    assert rendered == core.run(*template)
    secret = [*KUBECTL, "get", "secret/mlcc-authority", "-ojsonpath={.data}"]
    before = core.run(*secret)
    secrets = [part for part in rendered.split("---\n") if "\nkind: Secret\n" in part]
    for flags in ([], ["--server-side"]):
        core.run(*KUBECTL, "apply", "-f-", *flags, given="---\n".join(secrets))
    assert core.run(*secret) == before != ""


def test_a_replaced_pod_has_the_orders_a_large_file_and_the_same_authority(core):
    authority, scheduler = scheduler_folder(core)
    names = scheduler.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [name.value for name in names] == [SCHEDULER_URI]
    core.run(*INSIDE, "mlcc", "pause")
    sql(core, "CREATE TABLE padding AS SELECT randomblob(2500000) AS noise")
    noise = "SELECT length(noise), hex(substr(noise, -9)) FROM padding"
    before = sql(core, noise)

    node = core.run(*KUBECTL, "get", "pods", "-lapp=mlcc-switch", "-ojsonpath={..nodeName}")
    core.run("kubectl", "cordon", node)
    replace_switch(core)
    core.run("kubectl", "uncordon", node)
    assert status(core)["paused"]
    assert sql(core, noise) == before
    assert len(copies(core)) == 3
    assert scheduler_folder(core)[0] == authority
    await_agents(core)

    sql(core, "DROP TABLE padding")
    sql(core, "VACUUM")
    core.run(*INSIDE, "mlcc", "resume")
    eventually(lambda: len(copies(core)) == 1)


def test_an_order_outlasts_a_pod_that_had_no_time_to_save(core):
    core.run(*INSIDE, "mlcc", "resume")
    before = copies(core)["mlcc-state-0"]["binaryData"]
    core.run(*INSIDE, "mlcc", "pause")
    eventually(lambda: copies(core)["mlcc-state-0"]["binaryData"] != before)
    replace_switch(core, "--force", "--grace-period=0")
    assert status(core)["paused"]


def test_only_an_agent_on_a_node_gets_a_certificate(core):
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(new_key(), hashes.SHA256())
    spec = {"signerName": "mlcc.invalid/host", "usages": ["client auth"]}
    spec["request"] = b64encode(request.public_bytes(PEM)).decode()
    spec["extra"] = {"authentication.kubernetes.io/node-name": ["h2"]}
    item = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}
    item |= {"metadata": {"generateName": "test-"}, "spec": spec}
    unbound = core.run(*KUBECTL, "create", "token", "mlcc-agent").strip()
    for flags, reason in [([], "only the service account"), ([f"--token={unbound}"], "no node")]:
        name = core.run(
            "kubectl", "create", "-f-", "-oname", *flags, given=json.dumps(item)
        ).strip()
        core.run("kubectl", "wait", "--for=condition=Denied", name)
        answer = json.loads(core.run("kubectl", "get", name, "-ojson"))["status"]
        assert reason in answer["conditions"][0]["message"] and "certificate" not in answer


def test_an_agent_is_refused_another_nodes_name(core, testbed):
    def log(node):
        pods = ["get", "pods", "-lapp=mlcc-agent", f"--field-selector=spec.nodeName={node}"]
        return core.attempt(*KUBECTL, "logs", *core.run(*KUBECTL, *pods, "-oname").split())[0]

    upgrade(core, agent_flags(testbed, "--host=h2"))
    core.run(*KUBECTL, "rollout", "status", "daemonset/mlcc-agent", "--timeout=120s")
    eventually(lambda: "connected to the switch" in log("h2"), 60)
    eventually(lambda: "not that of host 'h2'" in log("h1"), 60)
    assert "connected to the switch" not in log("h1")
    assert [host["name"] for host in status(core)["hosts"] if host["connected"]] == ["h2"]


def test_several_switches_each_keep_their_own_file(core):
    def insides():
        core.run(*KUBECTL, "rollout", "status", "deploy/mlcc-switch", "--timeout=180s")
        pods = [*KUBECTL, "get", "pods", "-lapp=mlcc-switch", "-oname"]
        eventually(lambda: len(core.run(*pods).split()) == 2, 60)
        return [[*KUBECTL, "exec", pod, "--"] for pod in core.run(*pods).split()]

    client, peer = f"http://{CORE_ADDRESS}:2479", "http://127.0.0.1:2480"
    core.start(
        *("etcd", "--data-dir=/var/lib/etcd-mlcc", f"--listen-peer-urls={peer}"),
        *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
    )
    upgrade(core, f"switch.etcd={CORE_ADDRESS}:2479", "switch.replicas=2")
    for number, inside in enumerate(insides()):
        core.run(*inside, "mlcc", "savings")
        sql(core, f"CREATE TABLE mark AS SELECT {number}", inside)
    core.run(*KUBECTL, "rollout", "restart", "deploy/mlcc-switch")
    assert {sql(core, "SELECT * FROM mark", inside) for inside in insides()} == {"[(0,)]", "[(1,)]"}


def test_with_own_certificates_and_a_claim_no_sidecar_runs(core, nodes, testbed):
    certs, state = testbed.folder / "certs", testbed.folder / "state"
    output("certs", certs, "h1", "h2")
    for node in nodes:
        shutil.copytree(certs / "hosts" / node.name, node.path("/opt/host"))
    for role in ("switch", "operator"):
        core.run(
            *KUBECTL, "create", "secret", "generic", f"mlcc-{role}", f"--from-file={certs / role}"
        )
    state.mkdir()
    state.chmod(0o777)
    size, spec = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    for kind, more in [
        ("PersistentVolume", {"capacity": size, "hostPath": {"path": str(state)}}),
        ("PersistentVolumeClaim", {"resources": {"requests": size}}),
    ]:
        item = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "own"}, "spec": spec | more}
        core.run(*KUBECTL, "create", "-f-", given=json.dumps(item))
    values = ["hostCertificates=/opt/host", "switch.claim=own", "switch.etcd="]
    upgrade(core, agent_flags(testbed), *values)
    await_switch(core)
    await_agents(core)
    core.run(*INSIDE, "mlcc", "pause")
    assert (state / "switch.sqlite").exists()
    assert not core.run(*KUBECTL, "get", "deploy,daemonset", "-ojsonpath={..initContainers}")
