"""A real Kubernetes on the testbed: the control plane on the core, and nodes h1 and h2."""

import json
import secrets
import shlex
from contextlib import contextmanager

from machines import CORE_ADDRESS, ROOT, machines
from pairs import HOSTS, PEER, PORTS, rank_command
from pods import route_pods, subnet
from readme import readme_line
from rig import eventually

from mlcc_lab.testbed import address_of

IMAGE = "docker.io/library/mlcc:0.1.0"
SERVER = f"https://{CORE_ADDRESS}:6443"
SANDBOX = "localhost/pause:1"

CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SANDBOX}"
restrict_oom_score_adj = true
cni = {{bin_dir = "/usr/lib/cni"}}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
}

# The image of a pod's sandbox, which would come from a registry.
PAUSE = f"""
mkdir -p /var/lib/pause && cd /var/lib/pause
tar -cf layer.tar -C /bin busybox
cat >config.json <<END
{{"architecture": "amd64", "os": "linux", "config": {{"Entrypoint": ["/busybox", "sleep", "9999"]}},
 "rootfs": {{"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}}}
END
echo '[{{"Config": "config.json", "RepoTags": ["{SANDBOX}"], "Layers": ["layer.tar"]}}]' \
    >manifest.json
tar -c * | ctr -n k8s.io images import -
"""


@contextmanager
def kubernetes_cluster(testbed, *, vxlan=False, scheduler=True):
    """Yields the operator's machine, and the nodes."""
    route_pods(testbed, vxlan=vxlan)
    with machines(testbed) as (core, *nodes):
        config = _start_control_plane(core, scheduler)
        for node in nodes:
            _start_node(node, config, 1450 if vxlan else 1500)
        for node in nodes:
            node.sh(f"{PAUSE}\nctr -n k8s.io images import {ROOT}/dist/mlcc-image.tar")
        ready = ["kubectl", "wait", "--for=condition=Ready", *(f"node/{n.name}" for n in nodes)]
        eventually(lambda: core.succeeds(*ready), 60)
        try:
            yield core, nodes
        except BaseException:
            print(core.attempt("kubectl", "get", "pods,events", "--all-namespaces")[0][-6000:])
            for node in nodes:
                for log in sorted(node.path("/var/log/pods").glob("*/*/*.log")):
                    print(f"\n{log}\n{log.read_text(errors='replace')[-1500:]}")
            raise


def _start_control_plane(core, scheduler):
    token, own = secrets.token_hex(), "/var/lib/kubernetes"
    core.path(f"{own}/tokens").write_text(f"{token},admin,admin,system:masters\n")
    core.sh(f"""
        cd {own}
        openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=kubernetes \
            -addext subjectAltName=IP:{CORE_ADDRESS},IP:10.96.0.1
        kubectl config set-cluster c --server={SERVER} --certificate-authority=cert --embed-certs
        kubectl config set-credentials admin --token={token}
        kubectl config set-context c --cluster=c --user=admin
        kubectl config use-context c
    """)
    core.start("etcd", "--data-dir=/var/lib/etcd")
    core.start(
        "kube-apiserver",
        *("--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={CORE_ADDRESS}"),
        *(f"--tls-cert-file={own}/cert", f"--tls-private-key-file={own}/key"),
        *(f"--token-auth-file={own}/tokens", "--authorization-mode=RBAC"),
        f"--service-account-key-file={own}/key",
        f"--service-account-signing-key-file={own}/key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    )
    eventually(lambda: core.succeeds("kubectl", "get", "--raw=/readyz"), 60)
    common = ["--kubeconfig=/var/lib/root/.kube/config", "--leader-elect=false", "--secure-port=0"]
    core.start("kube-controller-manager", *common, f"--root-ca-file={own}/cert")
    config = core.path("/var/lib/root/.kube/config").read_text()
    core.path("/etc/kubernetes/scheduler.conf").write_text(config)  # where kubeadm puts it
    if scheduler:
        core.start("kube-scheduler", *common)
    return config


def _start_node(node, config, mtu):
    ipam = {"type": "host-local", "subnet": f"{subnet(node.name)}.0/24"}
    ipam["routes"] = [{"dst": "0.0.0.0/0"}]
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "mtu": mtu, "ipam": ipam}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
    node.path("/etc/cni/net.d/10-pods.conflist").write_text(json.dumps(network))
    node.path("/etc/containerd/config.toml").write_text(CONTAINERD)
    node.path("/etc/kubernetes/config").write_text(config)
    node.path("/etc/kubernetes/kubelet").write_text(json.dumps(KUBELET))
    # The control plane has no route to pods.
    node.sh(f"iptables -t nat -A POSTROUTING -s {ipam['subnet']} -d {CORE_ADDRESS} -j MASQUERADE")
    node.start("containerd")
    eventually(node.path("/run/containerd/containerd.sock").exists)
    access = "--kubeconfig=/etc/kubernetes/config"
    address = f"--node-ip={address_of(node.name)}"
    node.start("kubelet", access, address, "--config=/etc/kubernetes/kubelet")
    node.start("kube-proxy", access, "--conntrack-max-per-core=0", "--oom-score-adj=0")


def install_chart(testbed, core, nodes, *values):
    start_chart(testbed, core, nodes, *values)
    await_agents(core)


def start_chart(testbed, core, nodes, *values, chart="deploy/chart"):
    """No DNS server runs."""
    for node in nodes:
        node.sh("echo 10.96.0.200 mlcc-switch.mlcc.svc >>/etc/hosts")
    command = readme_line("helm install").replace("deploy/chart", chart).split()
    core.run(*command, *(f"--set={value}" for value in [agent_flags(testbed), *values]))
    patch = {"spec": {"externalIPs": ["10.96.0.200"]}}
    core.run("kubectl", "-n", "mlcc", "patch", "service", "mlcc-switch", "-p", json.dumps(patch))


def agent_flags(testbed, *more):
    """The nodes share a kernel, so their agents need a name each."""
    return f"agent.flags={{{','.join([f'--name=ml_{testbed.name}_$(NODE)', *more])}}}"


def await_agents(core, count=2):
    eventually(lambda: sum(h["connected"] for h in status(core).get("hosts", [])) == count, 120)


def replace_switch(core, *flags):
    """The new pod starts while the old one is still ending."""
    core.run("kubectl", "delete", "pods", "-n", "mlcc", "-lapp=mlcc-switch", *flags)
    await_switch(core)


def await_switch(core):
    core.run("kubectl", "rollout", "status", "-n", "mlcc", "deploy/mlcc-switch", "--timeout=120s")
    eventually(lambda: status(core), 120)


def status(core):
    return json.loads(core.attempt(*readme_line("kubectl exec").split(), "--json")[0] or "{}")


def start_pair(testbed, core):
    """Two Jobs of two pods. Each rank reads its peer's address from a file."""
    folders = {"code": str(ROOT), "testbed": str(testbed.folder)}
    for job in PORTS:
        cases = ""
        for host in HOSTS:
            peer = testbed.folder / "ranks" / f"{job}-{PEER[host]}.address"
            command = shlex.join(rank_command(testbed, job, host, "PEER", "python3.11"))
            cases += f"""{host}) echo $ADDRESS >{peer.with_stem(f"{job}-{host}")}
                until test -s {peer}; do sleep 0.1; done
                exec {command.replace("PEER", f"`cat {peer}`")};;"""
        fields = {"NODE": "spec.nodeName", "ADDRESS": "status.podIP"}
        container = {
            "name": "rank",
            "image": IMAGE,
            "command": ["sh", "-c", f"case $NODE in {cases} esac"],
            "env": [
                {"name": n, "valueFrom": {"fieldRef": {"fieldPath": f}}} for n, f in fields.items()
            ],
            "volumeMounts": [{"name": n, "mountPath": path} for n, path in folders.items()],
        }
        apart = {"labelSelector": {"matchLabels": {"job-name": job}}}
        apart["topologyKey"] = "kubernetes.io/hostname"
        pod = {
            "containers": [container],
            "restartPolicy": "Never",
            "volumes": [{"name": n, "hostPath": {"path": path}} for n, path in folders.items()],
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
            },
        }
        spec = {"parallelism": 2, "template": {"spec": pod}}
        item = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": job}, "spec": spec}
        core.run("kubectl", "create", "-f-", given=json.dumps(item))
