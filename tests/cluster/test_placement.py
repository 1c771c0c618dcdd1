"""Jobs land where MLCC advises, on a real Slurm and a real Kubernetes, and never wait for it."""

import json
import signal
from contextlib import contextmanager

import pytest
from commands import MLCC, output
from kubernetes import IMAGE, kubernetes_cluster
from machines import PATH, ROOT
from rig import eventually
from slurm import slurm_cluster, submit

from mlcc_lab.testbed import owned_testbed
from mlcc_workloads.scenarios import Network

pytestmark = [pytest.mark.kernel, pytest.mark.cluster, pytest.mark.timeout(400)]

PLUGINS = ROOT / "deploy" / "schedulers"
TOPOLOGY = """
link = "1Gbit"
rack = [
    {name = "a", uplink = "1Gbit", hosts = ["h1", "h3"]},
    {name = "b", uplink = "1Gbit", hosts = ["h2", "h4"]},
]
"""


@contextmanager
def two_racks(hosts):
    """Neither scheduler knows the racks."""
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=hosts, link="1Gbit"), "cubic")
        (testbed.folder / "ranks").mkdir()
        (testbed.folder / "ranks").chmod(0o777)
        (testbed.folder / "topology.toml").write_text(TOPOLOGY)
        output("certs", testbed.folder / "certs")
        yield testbed


@contextmanager
def advising_switch(core, *, tls=True):
    """Under TLS, all of the core's users get the scheduler's certificate."""
    log, flags = core.folder / "advice.log", [f"--topology={core.folder}/topology.toml"]
    if tls:
        flags.append(f"--tls={core.folder}/certs/switch")
        core.sh(f"install -D -m644 -t /etc/mlcc/scheduler {core.folder}/certs/scheduler/*")
    with log.open("w") as file:
        switch = core.popen(*MLCC, "switch", "--advice=127.0.0.1:7412", *flags, stderr=file)
    switch.log = log.read_text
    try:
        eventually(lambda: "advice is on" in switch.log())
        yield switch
    finally:
        switch.kill()
        switch.wait()
        core.sh("rm -rf /etc/mlcc/scheduler")


class Slurm:
    """Idle, it would choose h1 and h2, and MLCC h1 and h3. Only h1 has no GPU."""

    def __init__(self, testbed, core):
        self.testbed, self.core = testbed, core

    def submit(self, *flags, **options):
        return submit(self.core, self.testbed, "sleep 600", "--exclusive", *flags, **options)

    def show(self, job, fields):
        return self.core.run("squeue", "-h", "-j", job, "-o", fields).strip()

    def nodes(self, job):
        return eventually(lambda: self.show(job, "%N"))

    def control(self, words):
        self.core.sh(f"scontrol {words}")

    def followers(self):
        words = "pgrep --ns $$ --nslist mnt -f 'mlcc-advic[e]' || true"
        return self.core.sh(words).split()

    def reset(self):
        self.core.sh("""
            scancel --partition=gpu
            scontrol delete reservation=repair || true
            scontrol update nodename=h[1-4] state=resume || true
        """)
        eventually(lambda: self.core.run("sinfo", "-ho", "%D %t").split() == ["4", "idle"], 60)


class TestSlurm:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        nodes = "NodeName=h1\nNodeName=h[2-4] Gres=gpu:4"
        with (
            two_racks(4) as testbed,
            slurm_cluster(testbed, "CliFilterPlugins=lua\n", nodes) as core,
        ):
            core.run("cp", PLUGINS / "cli_filter.lua", "/etc/slurm")
            yield Slurm(testbed, core)

    @pytest.fixture
    def slurm(self, cluster):
        cluster.reset()
        with advising_switch(cluster.core) as cluster.switch:
            yield cluster

    def test_jobs_in_quick_succession_get_a_rack_each(self, slurm):
        jobs = [slurm.submit(), slurm.submit()]
        assert [slurm.nodes(job) for job in jobs] == ["h[1,3]", "h[2,4]"]

    def test_root_needs_no_certificate_on_loopback(self, cluster):
        cluster.reset()
        with advising_switch(cluster.core, tls=False):
            assert cluster.nodes(cluster.submit(user="root")) == "h[1,3]"

    def test_a_job_with_its_own_choices_is_left_alone(self, slurm):
        jobs = [slurm.submit("--exclude=h3,h4"), slurm.submit("--comment=mine")]
        assert [slurm.nodes(job) for job in jobs] == ["h[1-2]", "h[3-4]"]
        assert slurm.show(jobs[1], "%k") == "mine"
        assert "advised" not in slurm.switch.log()

    def test_a_heterogeneous_job_is_not_bound(self, slurm):
        words = "--parsable -D/ -o/dev/null -N2 --exclusive : -N2 --exclusive --wrap"
        job = slurm.core.run("sbatch", *words.split(), "sleep 600").strip()
        eventually(lambda: not slurm.followers())
        assert slurm.show(job, "%n%k").split() == ["(null)"] * 2

    def test_a_frozen_switch_is_done_without(self, slurm):
        slurm.switch.send_signal(signal.SIGSTOP)
        assert slurm.nodes(slurm.submit()) == "h[1-2]"

    @pytest.mark.parametrize(
        "order",
        [
            "update nodename=h1 state=drain reason=broken",
            "create reservation=repair nodes=h1 users=root starttime=now duration=60",
        ],
        ids=["drained", "reserved"],
    )
    def test_an_idle_node_that_takes_no_jobs_is_not_advised(self, slurm, order):
        slurm.control(order)
        eventually(lambda: slurm.core.run("sinfo", "-h", "-nh1", "-o%t") != "idle\n", 60)
        assert slurm.nodes(slurm.submit()) == "h[2,4]"

    def test_a_job_does_not_wait_for_a_reservation_that_it_would_run_into(self, slurm):
        slurm.control("create reservation=repair nodes=h3 users=root starttime=now+600 duration=60")
        assert slurm.nodes(slurm.submit("--time=30")) == "h[1-2]"
        assert "advised 'h[1,3]'" in slurm.switch.log()

    def test_a_job_runs_elsewhere_if_the_advised_nodes_lack_its_gpus(self, slurm):
        assert slurm.nodes(slurm.submit("--gpus-per-node=1")) == "h[2-3]"
        assert "advised 'h[1,3]'" in slurm.switch.log()

    def test_a_job_runs_elsewhere_if_another_takes_a_node_first(self, slurm):
        rival = slurm.core.path("/opt/rival/scontrol")
        rival.write_text(
            '#!/bin/sh\nsalloc --no-shell --immediate --exclusive -wh3\nexec /usr/bin/scontrol "$@"'
        )
        rival.chmod(0o755)
        job = slurm.submit(under=["env", f"PATH=/opt/rival:{PATH}"])
        assert slurm.nodes(job) == "h[1-2]"
        assert "advised 'h[1,3]'" in slurm.switch.log()

    @pytest.mark.parametrize("is_followed", [True, False])
    def test_a_requeued_job_does_not_wait_for_its_failed_node(self, slurm, is_followed):
        job = slurm.submit()
        assert slurm.nodes(job) == "h[1,3]"
        if not is_followed:
            slurm.core.attempt("kill", *slurm.followers())
        slurm.control("update nodename=h3 state=down reason=broken")
        eventually(lambda: slurm.show(job, "%T") == "PENDING")
        if not is_followed:
            assert slurm.show(job, "%n") == "h[1,3]"
            slurm.core.run(PLUGINS / "release-advised.sh")
        eventually(lambda: not slurm.show(job, "%n"))
        assert slurm.show(job, "%k") == ""
        slurm.control(f"update job={job} starttime=now")  # and not in two minutes
        eventually(lambda: slurm.show(job, "%N") == "h[1-2]")

    def test_the_follower_keeps_no_lock_and_ends_with_the_job(self, slurm):
        job = slurm.submit(under=["flock", "/dev/shm/lock"])
        assert slurm.nodes(job) == "h[1,3]"
        assert slurm.followers()
        assert slurm.core.succeeds("flock", "--nonblock", "/dev/shm/lock", "true")
        slurm.core.run("scancel", job)
        eventually(lambda: not slurm.followers())


class TestKubernetes:
    @pytest.fixture(scope="class")
    @classmethod
    def core(cls):
        with two_racks(3) as testbed, kubernetes_cluster(testbed, scheduler=False) as (core, _):
            yield core

    @pytest.mark.parametrize("file", ["kube-scheduler.yaml", "kube-scheduler-tls.yaml"])
    def test_only_pods_that_want_advice_ask_and_they_do_without_it(self, core, file):
        flags = [f"--config={PLUGINS / file}", "--leader-elect=false", "--secure-port=0", "--v=5"]
        (log := core.folder / "core.kube-scheduler.log").write_text("")
        with advising_switch(core, tls="tls" in file) as switch, scheduler(core, *flags):
            assert run_pods(core, "advised") == ["h1", "h3"]
            assert "advised 'h[1,3]'" in switch.log()
            switch.send_signal(signal.SIGSTOP)
            assert len(run_pods(core, "unanswered")) == 2
            assert len(run_pods(core, "other", wants_advice=False)) == 2
        failures = [line for line in log.read_text().splitlines() if "run extender" in line]
        assert len(failures) == 2
        assert all("default/unanswered-" in line for line in failures)

    def test_pods_that_want_advice_run_under_a_scheduler_that_knows_none(self, core):
        access = "--kubeconfig=/etc/kubernetes/scheduler.conf"
        with scheduler(core, access, "--leader-elect=false", "--secure-port=0"):
            assert len(run_pods(core, "unasked")) == 2


@contextmanager
def scheduler(core, *flags):
    with core.start("kube-scheduler", *flags) as process:
        try:
            yield
        finally:
            process.kill()


def run_pods(core, name, *, wants_advice=True):
    """Returns the nodes on which the two ran."""
    apart = {"labelSelector": {"matchLabels": {"job-name": name}}}
    apart["topologyKey"] = "kubernetes.io/hostname"
    container = {"name": "rank", "image": IMAGE, "command": ["sleep", "600"]}
    pod = {
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "affinity": {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
        },
    }
    template = {"spec": pod}
    if wants_advice:
        template["metadata"] = {"labels": {"mlcc/hosts": "2"}}
        container["resources"] = {"limits": {"mlcc/advice": 0}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    job["spec"] = {"parallelism": 2, "template": template}
    core.run("kubectl", "create", "-f-", given=json.dumps(job))
    query = ["kubectl", "get", "pods", f"-ljob-name={name}", "-o"]
    query.append("jsonpath={.items[?(@.status.phase=='Running')].spec.nodeName}")
    eventually(lambda: len(core.run(*query).split()) == 2, 60)
    nodes = sorted(core.run(*query).split())
    core.run("kubectl", "delete", "job", name, "--cascade=foreground")
    return nodes
