from itertools import permutations

import pytest

from mlcc.model import UserError
from mlcc.schema import load_topology
from mlcc_lab.simulator import alone_s
from mlcc_lab.testbed.replayed_jobs import describe_rank
from mlcc_workloads.replay.replayer import expert_loads, unbalance
from mlcc_workloads.scenarios import JobSpec, find_scenario, load_scenario
from mlcc_workloads.scenarios.models import catalogue

PAIR = find_scenario("pair").read_text()
RING = {"name": "a", "pattern": "ring", "hosts": ["h1", "h2", "h3"]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sockets", "sokets", "job[1].sokets: unknown key; did you mean 'sockets'?"),
        ('"h2"]', '"h9"]', "job[1].hosts: unknown host 'h9'; use h1 to h2"),
        ('"230ms"', "230", 'job[1].compute: 230 has no unit; write it like "230ms"'),
        ('"24MB"', '"0MB"', "job[1].size: '0MB' must be above zero"),
        ("sockets = 4", "sockets = -4", "job[1].sockets: -4 should be greater than or equal to 1"),
        ('name = "b"', 'name = "a"', "job[2].name: 'a' is taken; rename one"),
        ('link = "1Gbit"', "link = 1Gbit", "not valid TOML"),
        ('link = "1Gbit"', "", "network.link: is missing"),
        ('"ring"', '"ps"', "job[1].server: is missing"),
        ("sockets = 4", 'model = "resnet5"', "job[1].model: unknown model 'resnet5'; did you mean"),
        ("sockets = 4", "imbalance = 0.5", 'job[1].imbalance: needs pattern "all-to-all"'),
        ("sockets = 4", "overlap = true", "job[1].overlap: true needs a model"),
        ("sockets = 4", "overlap = [[2, 1]]", "job[1].overlap: must list [ready, share]"),
    ],
)
def test_a_wrong_scenario_gets_one_line(tmp_path, old, new, message):
    path = tmp_path / "wrong.toml"
    path.write_text(PAIR.replace(old, new, 1))
    with pytest.raises(UserError) as raised:
        load_scenario(path)
    assert str(raised.value).startswith(f"{path}: {message}")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "saved.toml"
    text = PAIR.replace("\n", "\r\n").replace("link =", "Link =").replace("1Gbit", "1 Gbps")
    path.write_bytes(text.replace("ring", "Ring").encode(encoding))
    assert load_scenario(path) == load_scenario(find_scenario("pair"))


def test_a_ring_sends_twice_all_but_its_own_part():
    job = JobSpec(**RING, compute="1s", size="3MB")
    assert sum(s.size for step in job.exchange(job.size) for s in step if s.src == "h1") == 4e6


def test_the_ranks_of_an_uneven_all_to_all_agree_and_tokens_come_back():
    job = load_scenario(find_scenario("mesh-of-four")).jobs[0]
    sent, received = [{}, {}], [{}, {}]
    for host in job.hosts:
        rank = describe_rank(job, host, 1, False, False)
        loads, [step] = expert_loads(rank), rank["buckets"][0][1]
        for i in range(2):
            sends, receives = unbalance(step, host, *next(loads))
            sent[i] |= {(host, peer): size for peer, size in sends.items()}
            received[i] |= {(peer, host): size for peer, size in receives.items()}
    assert sent == received
    dispatch, combine = sent
    assert all(dispatch[a, b] == combine[b, a] for a, b in permutations(job.hosts, 2))
    assert len(set(dispatch.values())) == 4
    assert sum(dispatch.values()) == pytest.approx(3 * job.schedule()[0].size, abs=12)


@pytest.mark.parametrize("name", ["four", "four-uplink", "eight", "eight-uplink"])
def test_a_mesh_leaves_room_for_turns(name):
    scenario = load_scenario(find_scenario(f"mesh-of-{name}"))
    for job in scenario.jobs:
        assert 0.25 < 1 - job.compute / alone_s(scenario.network.topology(), job, 6) < 0.4


@pytest.mark.parametrize("model", catalogue())
def test_a_model_gives_a_job_its_buckets(model):
    job = JobSpec(**RING, model=model.upper(), overlap=True, size="10MB")
    ready, sizes = zip(*job.schedule(), strict=True)
    assert sum(sizes) == pytest.approx(10e6, abs=len(sizes))
    assert job.compute / 3 < ready[0] < ready[-1] == job.compute
    assert JobSpec(**RING, model=model).schedule()[0].size == int(catalogue()[model]["size"][:-1])


def test_a_path_climbs_only_as_far_as_it_must(tmp_path):
    path = tmp_path / "topology.toml"
    path.write_text("""
        link = "1Gbit"
        pod = [{name = "p", uplink = "8Gbit"}, {name = "q", uplink = "8Gbit"}]
        rack = [
            {name = "1", pod = "p", uplink = "4Gbit", hosts = ["a", "b"]},
            {name = "2", pod = "p", uplink = "4Gbit", hosts = ["c"]},
            {name = "3", pod = "q", uplink = "4Gbit", hosts = ["d"], link = "2Gbit"},
        ]
    """)
    topology = load_topology(path)
    assert topology.path("a", "b") == ("host/a/up", "host/b/down")
    assert topology.path("a", "c")[1:-1] == ("rack/1/up", "rack/2/down")
    assert topology.path("a", "d")[2:-2] == ("pod/p/up", "pod/q/down")
    assert topology.host_rate("d") == 2 * topology.host_rate("a")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('steps = [["1ms", "1MB"], ["1ms", 5]]', "job[1].steps[2]: 5 has no unit"),
        ('steps = [["1ms", "1MB", 0]]', "job[1].steps[1]: 0 must be a whole number"),
        ('steps = [["1ms", "1MB", 1000000000]]', "limit of 10,000 steps"),
        ('steps = ["1ms", "1MB"]', "job[1].steps[1]: must be [wait, bytes, repeats]"),
        ('steps = [["1ms"]]', "job[1].steps: send nothing"),
        ('steps = [["1ms", "1MB"]]\nsize = "1MB"', "job[1].size: steps give the iteration"),
        ('steps = [["1ms", "1MB"]]\nspread = 30', "job[1].spread: 30 should be less than 1"),
    ],
)
def test_wrong_steps_are_named(tmp_path, keys, message):
    (path := tmp_path / "steps.toml").write_text(
        '[network]\nhosts = 2\nlink = "1Gbit"\n'
        f'[[job]]\nname = "a"\npattern = "ring"\nhosts = ["h1", "h2"]\n{keys}\n'
    )
    with pytest.raises(UserError) as raised:
        load_scenario(path)
    assert message in str(raised.value)
