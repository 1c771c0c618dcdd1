import json
import tomllib
from pathlib import Path

import pytest
from commands import complaint, mlcc, output, result
from samples import GAVEL, as_from_a_spreadsheet

from mlcc.model import UserError
from mlcc.schema import load_topology
from mlcc_lab.traces import Gpus, read_collectives, read_profile, read_trace
from mlcc_workloads.scenarios import JobSpec, Network
from mlcc_workloads.scenarios.models import catalogue

DATA = Path(__file__).parents[3] / "shared" / "data"
public_data = pytest.mark.skipif(not DATA.exists(), reason="the public data sets are absent")

RATES = ["--link", "100Gbit", "--rack-uplink", "400 Gbps", "--pod-uplink", "1Tbit"]
HOSTS = "ip,DSW,PSW,ASW\nA,G,P1,S1\nB,G,P1,S1\nC,G,P2,S1\nD,G,P2,S1\n"
PROFILE = "".join(
    f"node{n} -- {kind} -- forward_compute_time={forward}, backward_compute_time={backward}, "
    f"activation_size=[1.0; 2.0], parameter_size={size}\n"
    for n, kind, forward, backward, size in [
        (2, "Linear(4, 2)", 10, 20, 300),
        (1, "Input", 900, 0, 0),
        (3, "Conv2d(3, 4)", 30, 40, 100),
    ]
)
PROFILE += "\tnode1 -- node3\n\tnode3 -- node2"


def saved(tmp_path, text, name="input.txt"):
    (tmp_path / name).write_text(text, newline="")
    return tmp_path / name


def imported_topology(tmp_path, source):
    return saved(tmp_path, output("import", "topology", source, *RATES), "topology.toml")


def test_racks_of_one_name_in_two_pods_are_two(tmp_path):
    topology = load_topology(imported_topology(tmp_path, saved(tmp_path, HOSTS)))
    assert topology.hosts_by_rack() == {"P1/S1": ["A", "B"], "P2/S1": ["C", "D"]}
    assert topology.capacity["pod/P1/up"] == 125e9
    messy = saved(tmp_path, as_from_a_spreadsheet(HOSTS.replace("ip,", "IP,"), ","))
    assert load_topology(imported_topology(tmp_path, messy)) == topology


def test_a_host_listed_twice_is_refused(tmp_path):
    path = saved(tmp_path, HOSTS + "A,G,P2,S1\n")
    assert "line 6: ip: 'A' is on line 2 too" in complaint("import", "topology", path, *RATES)


def test_buckets_fill_from_the_last_layer_back(tmp_path):
    keys = output("import", "profile", saved(tmp_path, PROFILE), "--bucket", "200B")
    assert tomllib.loads(keys) == {
        "compute": "100ms",
        "size": "400B",
        "overlap": [[0.6, 0.75], [1.0, 0.25]],
    }


def test_placement():
    topology = Network(hosts=4, link="1Gbit", racks=2, uplink="1Gbit").topology()
    packed, fragmented = Gpus(topology, 8, "packed"), Gpus(topology, 8, "fragmented")
    assert [packed.take(n) for n in (4, 16, 8, 8)] == [
        {"h1": 4},
        {"h3": 8, "h4": 8},
        {"h2": 8},
        None,
    ]
    assert [fragmented.take(n) for n in (5, 2)] == [{"h1": 2, "h2": 2, "h3": 1}, {"h1": 2}]


def test_a_trace_replays(tmp_path):
    topology = imported_topology(tmp_path, saved(tmp_path, HOSTS))
    command = ["trace", saved(tmp_path, GAVEL), "--topology", topology, "--audit", "2"]
    assert [run["mean_slowdown"] for run in result(*command)["runs"]] == [1, 1]
    [run] = result(
        *command, "--placement", "advised", "--algorithms", "fair", "--gpus-per-host", 4
    )["runs"]
    assert (run["gpu_weighted_slowdown"], [job["hosts"] for job in run["jobs"]]) == (1, [2, 2, 1])
    assert 0.6 < run["gpu_utilisation"] < 0.9
    for run in result(*command, "--placement", "fragmented")["runs"]:
        gnmt, bert, lone = run["jobs"]
        assert 1.01 < gnmt["slowdown"] < 1.3
        assert lone["end_s"] == pytest.approx(20 + 1000 * 0.443419)
        assert bert["hosts"] == 4
        assert run["sampling_error"] < 0.05
    assert "needs 8 GPUs" in complaint(*command, "--gpus-per-host", "1")


def test_a_replay_says_what_it_leaves_out(tmp_path):
    topology = imported_topology(tmp_path, saved(tmp_path, HOSTS))
    odd = "LM\ttrain\t-n\t1\t\x1b[2J\t30\t8\nLM\ttrain\t-n\t1\t80000\t30\t64\n"
    command = ["trace", saved(tmp_path, GAVEL + odd), "--topology", topology, "--algorithms=fair"]
    done = mlcc(*command, "--json")
    played = json.loads(done.stdout)
    assert [job["name"] for job in played["runs"][0]["jobs"]] == ["1", "2", "3"]
    unreadable, large = played["notes"]
    assert ("line 4: steps" in unreadable, "job 5 needs 64 GPUs" in large) == (True, True)
    assert done.stderr.splitlines()[:2] == played["notes"]


@public_data
def test_the_public_data_sets(tmp_path):
    racks = load_topology(
        imported_topology(tmp_path, DATA / "lingjun-topology.csv")
    ).hosts_by_rack()
    assert (len(racks), sum(map(len, racks.values()))) == (119, 847)
    assert len(read_trace(DATA / "gavel-2869ce.trace").jobs) == 533
    assert len(read_trace(DATA / "elasticflow-philly.csv").jobs) == 876
    for name in ("resnet18", "resnet50", "vgg16", "inception_v3", "gnmt"):
        profile, model = (
            read_profile(DATA / "pipedream" / f"{name}.txt", 25 << 20),
            catalogue()[name.replace("_", "")],
        )
        assert (f"{profile.compute_s * 1000:.3f}ms", f"{profile.size}B") == (
            model["compute"],
            model["size"],
        )


AICB = """[rank0 ~ rank7]
comm_type,comm_group,comm_group_size,msg_size,stage,count
CommType.broadcast,CommGroup.dp_group,8,999,init._broadcast_model,1
CommType.epoch_end,None,None,0,,1
CommType.all_gather,CommGroup.dp_group,8,200,forward,1
CommType.all_gather,CommGroup.dp_group,8,200,forward,1
CommType.all_reduce,CommGroup.tp_group,8,5000,forward,1
CommType.all_reduce,CommGroup.dp_group,8,400,backward,1
CommType.epoch_end,None,None,0,,1
"""
ASTRA = """HYBRID_DLRM\t4
2
embed\t-1\t1000000\tALLTOALL\t900\t2000000\tALLTOALL\t900\t0\tNONE\t0\t10
top\t-1\t3000000\tNONE\t0\t4000000\tNONE\t0\t5000000\tALLREDUCE\t100\t10
"""


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_lists_of_collectives_become_steps(tmp_path, save):
    def keys(text, *flags):
        return tomllib.loads(output("import", "profile", saved(tmp_path, save(text)), *flags))

    assert keys(AICB, "--compute", "80ms") == {
        "pattern": "ring",
        "steps": [["20ms", "100B", 2], ["40ms", "400B", 1]],
    }
    assert keys(ASTRA) == {
        "pattern": "all-to-all",
        "steps": [["1ms", "900B", 1], ["8ms", "200B", 1], ["6ms", "900B", 1]],
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\t", " "),
        ("\t", ";"),
        ("\tNONE\t", "\t\t\tNONE  \t"),
        ("\t10\n", "\t10 HYBRID_DATA_MODEL\n"),
        ("\t10\n", "\t10\t DATA \n"),
        ("top", '"top layer'),
        ("\t4\n", " checkpoints: 3 1 2 3 checkpoint_initiates: 4 4 5 6 7\n"),
        ("ALLTOALL", "ALLTOALL_EP"),
        ("ALLREDUCE", "ALLREDUCE_DP_EP"),
    ],
)
def test_astra_sims_layers_are_read_however_they_are_spaced(tmp_path, old, new):
    plain, other = (
        read_collectives(saved(tmp_path, text), None, False)
        for text in (ASTRA, ASTRA.replace(old, new))
    )
    assert (len(plain.steps), other) == (3, plain)


def test_of_a_pipelines_stages_the_last_is_read_and_that_is_said(tmp_path):
    ranks = ", ".join(f"rank{n}" for n in range(16))
    first, last = (AICB.replace("rank0 ~ rank7", f" pp_stage{n}: [{ranks}] ") for n in (0, 1))
    job = read_collectives(saved(tmp_path, first.replace("400", "800") + last), 0.08, False)
    assert job.steps == [(0.02, 100, 2), (0.04, 400, 1)]
    assert "has 2 pipeline stages" in job.note


def test_no_layer_is_lost_silently(tmp_path):
    with pytest.raises(UserError, match="line 3: has 11 fields"):
        read_collectives(saved(tmp_path, ASTRA.replace("embed\t-1", "embed")), None, False)
    done = mlcc("import", "profile", saved(tmp_path, ASTRA.replace("\n2\n", "\n3\n")))
    assert "says that it has 3 layers, but has 2" in done.stderr
    for old, new, problem in [
        ("node3 -- C", "ode3 -- C", "neither"),
        ("3 -- C", "2 -- C", "above"),
    ]:
        with pytest.raises(UserError, match=f"line 3.*{problem}"):
            read_profile(saved(tmp_path, PROFILE.replace(old, new)), 200)


def test_a_profile_in_no_known_form_is_told_the_forms(tmp_path):
    refusal = complaint("import", "profile", saved(tmp_path, "a,b\n1,2\n"))
    assert all(form in refusal for form in ("PipeDream", "AICB", "ASTRA-sim"))


def test_a_list_of_collectives_says_what_it_lacks(tmp_path):
    assert "--compute" in complaint("import", "profile", saved(tmp_path, AICB))
    wrong = saved(tmp_path, ASTRA.replace("ALLREDUCE", "ALLREDUC"))
    assert "line 4: weight gradient collective: unknown" in complaint("import", "profile", wrong)


@public_data
@pytest.mark.parametrize(
    ("name", "exchanges"),
    [("aicb/llama7b-zero3.csv", 647), ("aicb/gpt13b-megatron.txt", 2), ("astra-sim/dlrm.txt", 9)],
)
def test_the_public_lists_of_collectives_make_jobs(name, exchanges):
    keys = tomllib.loads(output("import", "profile", DATA / name, "--compute", "2s"))
    job = JobSpec(name="j", hosts=["h1", "h2"], **keys)
    assert job.compute == pytest.approx(2, rel=1e-3)
    assert exchanges <= sum(bool(step.size) for step in job.steps) <= exchanges * 1.02
