import os
import random
import subprocess
import sys

import psutil
import pytest

from ccp_agent.identity import STRANGER, Identity, Processes, Ranks
from ccp_agent.identity.cgroups import Cgroups, parse_cgroups
from ccp_agent.identity.kubernetes import Pod, read_pod
from ccp_agent.identity.names import Facts, gpus_of, identify
from mlcc.model import POD_USER, Job

UID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
CONTAINER = "ab" * 32
SLUID = "s7M2QX4B9TZC00"
LWS = "leaderworkerset.sigs.k8s.io/"
KUEUE = "kueue.x-k8s.io/pod-group-name"


@pytest.mark.parametrize(
    ("environment", "job"),
    [
        ({"MLCC_JOB": "ours", "SLURM_JOB_ID": "17", "MLCC_WEIGHT": "2"}, Job("ours", 2)),
        ({"MLCC_JOB": "", "SLURM_JOB_ID": "17", "TORCHELASTIC_RUN_ID": "run"}, Job("17")),
        ({"SLURM_JOB_ID": "17", "SLURM_STEP_ID": "0"}, Job("17")),
        ({"SLURM_JOB_ID": "17", "SLURM_STEP_ID": "2"}, Job("17.2")),
        ({"SLURM_JOB_ID": "17", "SLURM_STEP_ID": "4294967291"}, Job("17")),
        ({"TORCHELASTIC_RUN_ID": "run", "MLCC_WEIGHT": "nan"}, Job("run")),
        ({"TORCHELASTIC_RUN_ID": "none"}, None),
        ({"MLCC_JOB": "\udcff"}, Job("\\udcff")),
        ({"MLCC_JOB": "ours", "MLCC_IGNORE": "1"}, None),
        ({"SSH_CONNECTION": "…", "SSH_TTY": "/dev/pts/0"}, None),
    ],
)
def test_the_environment_names_the_job(environment, job):
    identity = identify(Facts(environment))
    assert (identity and identity.job) == job


def test_slurms_cgroup_is_believed_before_its_variables():
    facts = Facts({"SLURM_JOB_ID": "1", "SLURM_JOB_QOS": "high"}, 1000, Cgroups("17", "batch"))
    assert identify(facts) == Identity(Job("17", user=1000), allocation="17", qos="high")


@pytest.mark.parametrize(
    ("cgroups", "environment", "name"),
    [
        (Cgroups(SLUID, "0"), {}, SLUID),
        (Cgroups(SLUID, "2"), {"SLURM_JOB_ID": "801"}, "801.2"),
        (Cgroups(SLUID), {"SLURM_JOB_ID": "801", "SLURM_JOB_SLUID": SLUID}, "801"),
        (Cgroups(SLUID), {"SLURM_JOB_ID": "3", "SLURM_JOB_SLUID": "s7M2QX4BA1RD00"}, SLUID),
        (Cgroups("701", "0"), {"SLURM_JOB_ID": "700", "SLURM_HET_SIZE": "2"}, "700"),
        (Cgroups("701", "1"), {"SLURM_JOB_ID": "700", "SLURM_HET_SIZE": "2"}, "700.1"),
        (Cgroups(SLUID, "0"), {"SLURM_JOB_ID": "700", "SLURM_HET_SIZE": "2"}, "700"),
        # A job that a heterogeneous one has submitted inherits its variables.
        (Cgroups("900", "0"), {"SLURM_JOB_ID": "900", "SLURM_HET_SIZE": "2"}, "900"),
    ],
)
def test_a_slurm_job_goes_by_its_number_in_all_of_its_cgroups(cgroups, environment, name):
    assert identify(Facts(environment, cgroups=cgroups)).job.name == name


def test_a_container_or_a_unit_is_a_job_only_if_it_is_a_rank_or_is_asked_for():
    assert identify(Facts({}, house="nginx"), ["train-*"]) is None
    assert identify(Facts({}, house="train-1"), ["train-*"]) == Identity(Job("train-1"))
    assert identify(Facts({}, house="llm", has_gpu=True)).job == Job("llm")


def test_a_pod_cannot_name_itself_into_another_namespace_or_a_users_job():
    def job(namespace, name):
        return identify(Facts({"MLCC_JOB": name}, 0, pod=Pod(namespace, "worker-0"))).job

    assert job("red", "train") == Job("red/train", user=POD_USER)
    assert (
        job("blue", "red/train")
        != job("red", "train")
        != identify(Facts({"MLCC_JOB": "red/train"})).job
    )


@pytest.mark.parametrize(
    ("labels", "job"),
    [
        ({"batch.kubernetes.io/job-name": "a"}, "a"),
        ({"job-name": "a-workers-0", "jobset.sigs.k8s.io/jobset-name": "a"}, "a"),
        ({"job-name": "a-launcher", "training.kubeflow.org/job-name": "a"}, "a"),
        ({"ray.io/cluster": "a"}, "a"),
        ({"ray.io/cluster": "b", "mlcc/job": "a"}, "a"),
        ({"volcano.sh/job-name": "a", "volcano.sh/task-spec": "worker"}, "a"),
        ({f"{LWS}name": "a", f"{LWS}group-index": "0", KUEUE: "leaderworkerset-a-0-5f1c"}, "a-0"),
        ({f"{LWS}name": "a", f"{LWS}group-index": "1", f"{LWS}worker-index": "3"}, "a-1"),
        ({KUEUE: "a", "kueue.x-k8s.io/queue-name": "team"}, "a"),
        ({"app": "web", "kueue.x-k8s.io/queue-name": "team"}, ""),
    ],
)
def test_a_pods_outermost_owner_names_it(labels, job):
    containers = [{"resources": {"limits": {"nvidia.com/gpu": "4"}}}, {}]
    item = {"metadata": {"namespace": "n", "name": "p", "labels": labels}}
    assert read_pod(item | {"spec": {"containers": containers}}) == Pod("n", "p", job, gpus=4)


@pytest.mark.parametrize(
    ("annotations", "job"),
    [
        ({KUEUE: "a"}, "a"),
        ({"scheduling.k8s.io/group-name": "a"}, "a"),
        ({"scheduling.k8s.io/group-name": f"podgroup-{UID}"}, ""),
    ],
)
def test_a_group_that_a_user_has_made_names_its_pods(annotations, job):
    metadata = {"namespace": "n", "name": "p", "annotations": annotations}
    assert read_pod({"metadata": metadata, "spec": {"containers": []}}).job == job


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({"SLURM_GPUS_ON_NODE": "8", "CUDA_VISIBLE_DEVICES": "0"}, 8),
        ({"LOCAL_WORLD_SIZE": "4"}, 4),
        ({"LOCAL_WORLD_SIZE": "many", "CUDA_VISIBLE_DEVICES": "GPU-1a,GPU-2b"}, 2),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, 0),
        ({}, 0),
    ],
)
def test_the_environment_tells_a_jobs_gpus(environment, gpus):
    assert gpus_of(environment) == gpus


@pytest.mark.parametrize(("qos", "weight"), [("low", 0.5), ("LOW", 0.5), ("normal", 3), ("", 3)])
def test_the_weight_of_a_listed_qos_replaces_the_jobs_own(qos, weight):
    environment = {"SLURM_JOB_ID": "17", "SLURM_JOB_QOS": qos, "MLCC_WEIGHT": "3"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", "echo; read _"], env=environment, **pipes) as rank:
        rank.stdout.readline()
        identity = Processes("h1", qos_weights={"low": 0.5}).identify(rank.pid)
    assert identity.job.weight == weight


RETITLED = """
import ctypes, os, sys
if os.fork():
    sys.exit(os.wait()[1])
low, high = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[47:49])
ctypes.memset(low, 0, high - low)
print(os.getpid(), flush=True)
input()
"""


def test_a_worker_that_has_set_its_title_belongs_to_its_launchers_job():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", RETITLED]
    with subprocess.Popen(command, env={"MLCC_JOB": "ray"}, **pipes) as launcher:
        worker = int(launcher.stdout.readline())
        found = psutil.Process(worker).environ(), Processes("h1").identify(worker).job
        launcher.communicate(b"\n")
    assert found == ({}, Job("ray", user=os.getuid()))


@pytest.mark.parametrize(
    ("text", "cgroups"),
    [
        (
            "9:cpu:/slurm/uid_1/job_17\n4:freezer:/slurm_n1/uid_1/job_17/step_2\n",
            Cgroups("17", "2"),
        ),
        ("0::/system.slice/slurmstepd.scope/job_18/step_0/user/task_3\n", Cgroups("18", "0")),
        ("0::/system.slice/n1_slurmstepd.scope/job_19\n", Cgroups("19")),
        (f"0::/system.slice/slurmstepd.scope/{SLUID}/step_1/user/task_0\n", Cgroups(SLUID, "1")),
        ("0::/system.slice/n1_slurmstepd.scope/system\n", Cgroups()),
        ("0::/system.slice/pbs.service\n", Cgroups()),
        (f"0::/kubepods/burstable/pod{UID}/{CONTAINER}\n", Cgroups(pod=UID)),
        (
            f"0::/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/c.scope\n",
            Cgroups(pod=UID),
        ),
        (f"0::/user.slice/user-1.slice/user@1.service/pod{UID}\n", Cgroups()),
        (f"3:cpu:/docker/{CONTAINER}\n", Cgroups(engine="docker", container=CONTAINER)),
        (
            f"0::/machine.slice/libpod-{CONTAINER}.scope/container\n",
            Cgroups(engine="libpod", container=CONTAINER),
        ),
        ("0::/system.slice/train-llm.service\n", Cgroups(unit="train-llm")),
        ("0::/system.slice/ssh.service\n", Cgroups()),
        ("0::/user.slice/job_20/session-3.scope\n", Cgroups()),
    ],
)
def test_cgroups_say_what_a_process_runs_under(text, cgroups):
    assert parse_cgroups(text) == cgroups


def settle(identities, connections, rng):
    """Each rank has a host of its own. Announcements arrive in any order."""
    hosts = [Ranks() for _ in identities]
    ends = [*connections, *((b, a) for a, b in connections)]

    def announce(a, only=None):
        said = hosts[a].announcement(identities[a])
        return [(a, b, said) for source, b in ends if source == a and only in (None, b)]

    flying = [each for a, own in enumerate(identities) if own.doubt for each in announce(a)]
    while flying:
        a, b, announcement = flying.pop(rng.randrange(len(flying)))
        if hosts[b].hear(identities[b], announcement):
            flying += announce(b)
        elif hosts[b].must_answer(identities[b], announcement):
            flying += announce(b, only=a)
    return [host.job(own) for host, own in zip(hosts, identities, strict=True)]


def stranger(name, user=0):
    return Identity(Job(name, user=user), STRANGER)


@pytest.mark.parametrize("seed", range(20))
def test_ranks_that_talk_end_on_one_name(seed):
    rng = random.Random(seed)
    ranks = [stranger(name) for name in rng.sample("abcdefgh", 8)]
    tree = [(rng.randrange(i), i) for i in range(1, 8)]
    assert settle(ranks, tree, rng) == [Job("a")] * 8
    ranks[rng.randrange(8)] = Identity(Job("sure"))
    assert settle(ranks, tree, rng) == [Job("sure")] * 8


def test_a_name_spreads_to_no_other_user_and_no_other_allocation():
    step = Identity(Job("18.1"), 1, "18")
    ranks = [Identity(Job("17"), 0, "17"), stranger("a", user=1000), step]
    assert settle(ranks, [(0, 1), (0, 2)], random.Random(0)) == [Job("17"), None, Job("18.1")]


def test_a_rank_with_only_a_sluid_learns_its_jobs_number_and_no_other():
    environments = [{}, {"SLURM_JOB_ID": "801"}, {}]
    ranks = [
        identify(Facts(environment, cgroups=Cgroups(sluid, "0")))
        for environment, sluid in zip(environments, [SLUID, SLUID, "s7M2QX4BA1RD00"], strict=True)
    ]
    names = [job.name for job in settle(ranks, [(0, 1), (1, 2)], random.Random(0))]
    assert names == ["801", "801", "s7M2QX4BA1RD00"]


@pytest.mark.parametrize(
    "facts", [Facts({"TORCHELASTIC_RUN_ID": "x"}), Facts({"RANK": "0"}, house="x")]
)
def test_runs_of_one_name_are_told_apart_by_their_stores_unless_they_talk(facts):
    def rank(address, port):
        store = {"MASTER_ADDR": address, "MASTER_PORT": port}
        return identify(facts._replace(environment=facts.environment | store))

    ranks = [rank("h1", "1"), rank("localhost", "1"), rank("h1", "2"), rank("h3", "1")]
    names = [job.name for job in settle(ranks, [(0, 1)], random.Random(0))]
    assert names == ["x@tcp://h1:1", "x@tcp://h1:1", "x@tcp://h1:2", "x@tcp://h3:1"]


def test_a_run_keeps_its_id_when_it_talks_to_another_job():
    run = identify(Facts({"TORCHELASTIC_RUN_ID": "x", "MASTER_ADDR": "h1", "MASTER_PORT": "1"}))
    ranks = [run, Identity(Job("datasets")), stranger("a")]
    assert settle(ranks, [(0, 1), (0, 2)], random.Random(0)) == [run.job, Job("datasets"), run.job]


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        (Facts({"MLCC_BACKGROUND": "1"}, host="h1"), "background@h1"),
        (Facts({"MLCC_BACKGROUND": "1", "MLCC_JOB": "train"}), "train"),
        (Facts({}, house="backup-home", host="h1"), "backup-home@h1"),
        (Facts({}, pod=Pod("velero", "agent-x")), "velero/agent-x"),
        (Facts({}, house="web"), None),
    ],
)
def test_background_programs_are_named_by_themselves_or_by_the_operator(facts, name):
    identity = identify(facts, (), ["backup-*", "velero/*"])
    assert (identity and identity.is_background and identity.job.name) == name
