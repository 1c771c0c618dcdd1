import json

import pytest
from samples import GAVEL, as_from_a_spreadsheet

from mlcc.model import UserError
from mlcc_lab.traces import read_trace
from mlcc_lab.traces.traces import TraceJob


@pytest.fixture
def read(tmp_path):
    def read(text, models=None):
        (tmp_path / "jobs").write_bytes(text.encode(errors="surrogateescape"))
        return read_trace(tmp_path / "jobs", models)

    return read


def figures(trace):
    return [(job.gpus, job.arrival_s, job.iterations) for job in trace.jobs]


def test_gavels_and_elasticflows_forms(read):
    jobs, notes = read(GAVEL)
    assert jobs[:2] == [TraceJob("1", "gnmt", 8, 0, 10000), TraceJob("2", "bert", 8, 12.5, 10000)]
    typed = GAVEL.replace("12.500000", "12,5").replace("80000", "80 000")
    assert read(as_from_a_spreadsheet(typed, "\t")) == (jobs, notes) == (jobs, [])
    assert read(GAVEL.replace("\ttrain", '\t"train')) == (jobs, [])
    wide = "ResNet-50 (batch size 64)\trun\tfolder\t--steps\t1\t4000\t16\t1\t-1\t30\n"
    assert read(wide).jobs == [TraceJob("1", "resnet50", 16, 30, 250)]
    elastic = "job_id,submit_time,model_name,num_gpu,iteration\n7,60,inception3,4,900\n"
    assert read(elastic).jobs == [TraceJob("1", "inceptionv3", 4, 60, 900)]
    published = "job_id,submission_time,num_iteration,model_name,num_gpu,duration\nj,5,700,ncf,8,9"
    assert read(published).jobs == [TraceJob("1", "vgg16", 8, 5, 700)]
    raw = "job_id,submission_time,duration,num_gpu\nj,5,306,4\n"
    assert read(raw).jobs == [TraceJob("1", "gpt2", 4, 5, 1000, is_assumed=True)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t1000\t", "\t1,000\t", "line 3: steps: '1,000' is ambiguous"),
        ("12.500000", "soon", "line 2: arrival: 'soon' must be a plain number"),
        ("12.500000", "1e308", "line 2: arrival: '1e308' must be a plain number"),
        ("ResNet-50", "Llama", "line 3: job type: unknown model 'Llama'"),
        ("ResNet-50", "R\udce9s", "line 3: job type: is not UTF-8"),
        ("20.000000\t1", "20.000000", "line 3: GPUs: is empty"),
        ("\t0.000000\t8", "\t0.000000\t", "line 1: GPUs: is empty"),
        ("train a,b", "a\tb\tc\td", "line 1: has 10 cells, not 7"),
        ("LM (", "#LM (", "rows that begin with # (1)"),
    ],
    ids=range(9),
)
def test_an_odd_row_is_named_and_costs_only_itself(read, old, new, message):
    jobs, [note] = read(GAVEL.replace(old, new))
    assert message in note
    assert len(set(jobs) & set(read(GAVEL).jobs)) == len(jobs) == 2


def test_numbers_are_read_as_spreadsheets_write_them_unless_they_are_ambiguous(read):
    times = ["1.456,5", "1\u00a0456,5", "1,456.5", "1456.5", "1.456", "1,456"]
    jobs, notes = read("submission_time;duration;num_gpu\n" + "".join(f"{t};9;1\n" for t in times))
    assert [job.arrival_s for job in jobs] == [1456.5] * 4
    assert ["is ambiguous" in note for note in notes] == [True, True]
    assert read("submission_time,duration,num_gpu\n1.456,9,1").jobs[0].arrival_s == 1.456


def test_many_odd_rows_are_counted_and_a_file_of_mostly_those_is_refused(read):
    odd = GAVEL.replace("\t8\n", "\tx\n").replace("\t1\n", "\tx\n")
    jobs, notes = read(GAVEL * 5 + odd * 4)
    assert (len(jobs), len(notes)) == (15, 11)
    assert notes[-1] == "left out: more rows that cannot be read (2)"
    with pytest.raises(UserError, match=r"line 4: GPUs: 'x' .*\(6 rows cannot be read\)"):
        read(GAVEL + odd * 2)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "when,what\n1,2",
        "a,b,c,d,e,f,g\n1,2,3,4,5,6,7\n",
        "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n7|a|gpu|lab|8|FAILED|1:0\n",
        '{"items": []}',
        "\x1f\udc8b\x08\0\udcff",
    ],
    ids=range(6),
)
def test_a_file_in_no_known_form_is_told_the_forms(read, text):
    with pytest.raises(UserError, match=r"no jobs found.*submit_time.*Helios.*sacct.*job type"):
        read(text)


def test_a_user_can_say_what_a_model_is_like(read):
    for models in ({"llama-3": "gpt2"}, {"": "gpt2"}):
        jobs = read(GAVEL.replace("ResNet-50", "Llama 3"), models).jobs
        assert [job.model for job in jobs] == ["gnmt", "bert", "gpt2"]


ACME = """job_id,user,gpu_num,type,submit_time,duration,queue
a,u,16,SFT,2026-03-01 08:00:00+08:00,269,0
b,u,0,Other,2026-03-01 07:00:00+08:00,60,0
c,u,8,Other,2026-03-01 08:01:00+08:00,0,0
d,u,8,Other,2026-03-01 00:02:00+00:00,306,0
"""


def test_a_clusters_log_gives_the_jobs_that_ran_on_gpus(read):
    assert read(ACME, {"sft": "bert"}) == (
        [TraceJob("1", "bert", 16, 0, 1000), TraceJob("4", "gpt2", 8, 120, 1000, is_assumed=True)],
        ["left out: jobs without GPUs (1)", "left out: jobs that never ran (1)"],
    )
    with pytest.raises(UserError, match=r"line 2: submit_time: .* write the year first"):
        read(ACME.replace("2026-03-01", "03/01/2026"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("a,u,", 'a,"two\nlines, ""quoted""",'),
        lambda text: text.replace("a,u,", 'a,"u,').replace("d,u,", 'd,u",'),
        lambda text: "\n".join(sorted(text.splitlines())),
        lambda text: text.replace(
            "d,u,8,", "job_id,gpu_num,user,type,submit_time,duration\nd,8,u,"
        )[:-3],
    ],
    ids=["a cell of two lines", "stray quotes", "sorted", "joined"],
)
def test_rows_are_found_wherever_they_are(read, save):
    trace = read(save(ACME))
    assert (figures(trace), trace.notes) == (figures(read(ACME)), read(ACME).notes)


SACCT = """JobID|JobName|Submit|Elapsed|AllocTRES
71|tune|2026-03-01T08:00:00|00:04:29|billing=8,cpu=8,gres/gpu:h100=16,gres/gpu=16,mem=64G,node=2
71.batch|batch|2026-03-01T08:00:05|00:04:29|cpu=8,gres/gpu=8,mem=64G,node=1
72|unpack|2026-03-01T07:00:00|01:00:00|billing=8,cpu=8,mem=64G,node=1
73_[1-9]|waiting|2026-03-01T08:30:00|00:00:00|
74_1|big|2026-03-01T09:00:00|1-01:30:00|cpu=8,gres/gpu:a=1,gres/gpu:b=2,gres/gpumem=9G
"""
OTHERS = [
    f"left out: {kind} (1)"
    for kind in ("steps of jobs", "jobs without GPUs", "jobs that never ran")
]


def in_columns(text, widths=(-12, 10, 19, 10, 80)):
    """As sacct prints without --parsable."""

    def cell(text, width):
        data = text.encode(errors="surrogateescape")
        data = data if len(data) <= abs(width) else data[: abs(width) - 1] + b"+"
        return (b"%*s " % (width, data)).decode(errors="surrogateescape")

    header, *rows = ("".join(map(cell, line.rsplit("|"), widths)) for line in text.splitlines())
    return "\n".join([header, "".join("-" * abs(width) + " " for width in widths), *rows])


FORMS = {
    "parsable2": str,
    "parsable": lambda text: text.replace("\n", "|\n"),
    "noheader": lambda text: text.partition("\n")[2],
    "semicolons": lambda text: text.replace("|", ";"),
    "commas": lambda text: text.replace("|", ","),
    "columns": in_columns,
}


def test_sacct_gives_the_jobs_that_ran_on_gpus(read):
    assert read(SACCT, {"tune": "bert"}) == (
        [
            TraceJob("71.2", "bert", 16, 0, 1000),
            TraceJob("74_1.6", "gpt2", 3, 3600, 300_000, is_assumed=True),
        ],
        OTHERS,
    )
    with pytest.raises(UserError, match=r"line 2: Submit: .* SLURM_TIME_FORMAT"):
        read(SACCT.replace("2026-03-01T", "1 Mar "))


@pytest.mark.parametrize("form", FORMS)
def test_no_name_changes_what_sacct_says(read, form):
    for name in ['"big', 'big"', '"a" b', "a,b;c", "#1", "", "größenwähn", "\udce9", "lr=1,b=2"]:
        text = SACCT.replace("tune", name).replace("waiting", name).replace("big|", f"{name}|")
        trace = read(FORMS[form](text))
        assert (figures(trace), trace.notes) == (figures(read(SACCT)), OTHERS), name


def test_a_name_or_a_constraint_may_hold_the_delimiter(read):
    text = SACCT.replace("tune", "a|b").replace("waiting", "|").replace("\n", "|\n")
    assert figures(read(FORMS["noheader"](text))) == figures(read(SACCT))
    text = text.replace("TRES|", "TRES|Constraints").replace("node=2|", "node=2|a100|h100")
    assert read(text, {"a|b": "bert"}) == read(SACCT, {"tune": "bert"})


def test_what_sacct_cuts_off_is_not_guessed(read):
    with pytest.raises(UserError, match=r"line 3: AllocTRES: 'billing=8\+' is cut off.*parsable2"):
        read(in_columns(SACCT, (-12, 10, 19, 10, 10)))
    trace = read(in_columns(SACCT.replace("71.batch", "12345678_100.batch")))
    assert figures(trace) == figures(read(SACCT))
    assert "line 4: JobID: '12345678_10+' is cut off" in trace.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "JobIDRaw|Submit|ElapsedRaw|ReqTRES\n7|1772352000|306|gres/gpu=4",
        "AllocGRES|JobID|Start|End\ngpu:v100:4|7|2026-03-01T08:00:00|2026-03-01T08:05:06",
        "7|2026-03-01T08:00:00|05:06|gres/gpu=4",
        "7+0|2026-03-01T08:00:00|05:06|gres/gpu=1\n7+1|2026-03-01T08:00:00|05:00|gres/gpu=3",
    ],
    ids=["raw", "times", "no name", "heterogeneous"],
)
def test_saccts_other_columns(read, text):
    trace = read(text)
    assert (figures(trace), trace.notes) == ([(4, 0, 1000)], [])


def test_saccts_json(read):
    held = [{"type": "cpu", "name": None, "count": 8}, {"type": "gres", "name": "gpu", "count": 4}]
    job = {"job_id": 7, "name": "tune", "time": {"submission": 1772352000, "elapsed": 269}}
    text = json.dumps({"jobs": [job | {"tres": {"allocated": held}}, job]}, indent=2)
    jobs, [note] = read(text, {"tune": "bert"})
    assert jobs == [TraceJob("7.1", "bert", 4, 0, 1000)]
    assert "job 2: is not as sacct --json writes it" in note
