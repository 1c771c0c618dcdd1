import tomllib
from pathlib import Path

import pytest
from commands import complaint, output, result

from mlcc.model import UserError
from mlcc.schema import load_topology
from mlcc_lab.traces import Gpus, read_profile, read_trace
from mlcc_lab.traces.traces import TraceJob
from mlcc_workloads.scenarios import JobSpec, Network
from mlcc_workloads.scenarios.models import catalogue

DATA = Path(__file__).parents[3] / "shared" / "data"
public_data = pytest.mark.skipif(not DATA.exists(), reason="the public data sets are absent")

RATES = ["--link", "100Gbit", "--rack-uplink", "400 Gbps", "--pod-uplink", "1Tbit"]
HOSTS = "ip,DSW,PSW,ASW\nA,G,P1,S1\nB,G,P1,S1\nC,G,P2,S1\nD,G,P2,S1\n"
GAVEL = (
    "LM (batch size 20)\ttrain a,b\t-n\t1\t80000\t0.000000\t8\n"
    "Transformer (batch size 32)\ttrain\t-n\t1\t80000\t12.500000\t8\n"
    "ResNet-50 (batch size 32)\ttrain\t-n\t1\t1000\t20.000000\t1\n"
)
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


def as_from_a_spreadsheet(text, delimiter):
    rows = [line.replace(delimiter, ";") for line in text.splitlines()]
    return "\r\n".join(["\ufeffExport of May;;;", ";;;", *rows[:2], "", *rows[2:], ";;;", ""])


def test_racks_of_one_name_in_two_pods_are_two(tmp_path):
    topology = load_topology(imported_topology(tmp_path, saved(tmp_path, HOSTS)))
    assert topology.hosts_by_rack() == {"P1/S1": ["A", "B"], "P2/S1": ["C", "D"]}
    assert topology.capacity["pod/P1/up"] == 125e9
    messy = saved(tmp_path, as_from_a_spreadsheet(HOSTS.replace("ip,", "IP,"), ","))
    assert load_topology(imported_topology(tmp_path, messy)) == topology


def test_a_host_listed_twice_is_refused(tmp_path):
    path = saved(tmp_path, HOSTS + "A,G,P2,S1\n")
    assert "line 6: ip: 'A' is on line 2 too" in complaint("import", "topology", path, *RATES)


def test_both_forms_of_trace(tmp_path):
    jobs = read_trace(saved(tmp_path, GAVEL))
    assert jobs[:2] == [TraceJob("1", "gnmt", 8, 0, 10000), TraceJob("2", "bert", 8, 12.5, 10000)]
    messy = as_from_a_spreadsheet(
        GAVEL.replace("12.500000", "12,5").replace("80000", "80 000"), "\t"
    )
    assert read_trace(saved(tmp_path, messy)) == jobs
    elastic = "job_id,submit_time,model_name,num_gpu,iteration\n7,60,inception3,4,900\n"
    assert read_trace(saved(tmp_path, elastic)) == [TraceJob("1", "inceptionv3", 4, 60, 900)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t1000\t", "\t1,000\t", "line 3: steps: '1,000' is ambiguous"),
        ("12.500000", "soon", "line 2: arrival: 'soon' must be a plain number"),
        ("ResNet-50", "Llama", "line 3: job type: unknown model 'Llama'"),
        ("20.000000\t1", "20.000000", "line 3: GPUs: is empty"),
        ("\t0.000000\t8", "\t0.000000\t", "line 1: GPUs: is empty"),
        (GAVEL, "", "no jobs found"),
        (GAVEL, "when,what\n1,2", "submit_time.*sacct.*job type"),
    ],
    ids=range(7),
)
def test_a_wrong_trace_names_the_line(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read_trace(saved(tmp_path, GAVEL.replace(old, new)))


def test_the_forms_that_gavel_and_elasticflow_also_publish(tmp_path):
    wide = "ResNet-50 (batch size 64)\trun\tfolder\t--steps\t1\t4000\t16\t1\t-1\t30\n"
    assert read_trace(saved(tmp_path, wide)) == [TraceJob("1", "resnet50", 16, 30, 250)]
    published = (
        "job_id,submission_time,num_iteration,model_name,num_gpu,duration\nj,5,700,ncf,8,9\n"
    )
    assert read_trace(saved(tmp_path, published)) == [TraceJob("1", "vgg16", 8, 5, 700)]
    raw = "job_id,submission_time,duration,num_gpu\nj,5,306,4\n"
    assert read_trace(saved(tmp_path, raw)) == [TraceJob("1", "gpt2", 4, 5, 1000, is_assumed=True)]


def test_a_user_can_say_what_a_model_is_like(tmp_path):
    path = saved(tmp_path, GAVEL.replace("ResNet-50", "Llama 3"))
    for models in ({"llama-3": "gpt2"}, {"": "gpt2"}):
        assert [job.model for job in read_trace(path, models)] == ["gnmt", "bert", "gpt2"]


SACCT = """JobID|JobName|Submit|Elapsed|AllocTRES
71|tune|2026-03-01T08:00:00|00:04:29|billing=8,cpu=8,gres/gpu:h100=16,gres/gpu=16,mem=64G,node=2
71.batch|batch|2026-03-01T08:00:05|00:04:29|cpu=8,gres/gpu=8,mem=64G,node=1
72|unpack|2026-03-01T07:00:00|01:00:00|billing=8,cpu=8,mem=64G,node=1
73_[1-9]|waiting|2026-03-01T08:30:00|00:00:00|
74_1|big, "new"|2026-03-01T09:00:00|1-01:30:00|cpu=8,gres/gpu:a=1,gres/gpu:b=2,gres/gpumem=9G
"""


def test_sacct_gives_the_jobs_that_ran_on_gpus(tmp_path):
    assert read_trace(saved(tmp_path, SACCT), {"tune": "bert"}) == [
        TraceJob("71.2", "bert", 16, 0, 1000),
        TraceJob("74_1.6", "gpt2", 3, 3600, 300_000, is_assumed=True),
    ]
    with pytest.raises(UserError, match=r"line 2: Submit: .* SLURM_TIME_FORMAT"):
        read_trace(saved(tmp_path, SACCT.replace("2026-03-01T08:00:00", "1 Mar")))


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
        assert 1.02 < gnmt["slowdown"] < 1.3
        assert lone["end_s"] == pytest.approx(20 + 1000 * 0.443419)
        assert bert["hosts"] == 4
        assert run["sampling_error"] < 0.05
    assert "needs 8 GPUs" in complaint(*command, "--gpus-per-host", "1")


@public_data
def test_the_public_data_sets(tmp_path):
    racks = load_topology(
        imported_topology(tmp_path, DATA / "lingjun-topology.csv")
    ).hosts_by_rack()
    assert (len(racks), sum(map(len, racks.values()))) == (119, 847)
    assert len(read_trace(DATA / "gavel-2869ce.trace")) == 533
    assert len(read_trace(DATA / "elasticflow-philly.csv")) == 876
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
