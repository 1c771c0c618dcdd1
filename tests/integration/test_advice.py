"""What the schedulers' plugins get from a real switch."""

import json
import re
import urllib.error
import urllib.request

import pytest
from switches import running_switch

TOPOLOGY = """
link = "1Gbit"
rack = [
    {name = "a", uplink = "1Gbit", hosts = ["h1", "h3"]},
    {name = "b", uplink = "1Gbit", hosts = ["h2", "h4", "h5"]},
]
"""


@pytest.fixture
def ask(tmp_path):
    (path := tmp_path / "topology.toml").write_text(TOPOLOGY)
    with running_switch("--advice", "127.0.0.1:0", "--topology", path) as switch:
        address = re.search(r"advice is on (\S+)", switch.stderr.readline())[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def post(path, body):
            try:
                return opener.open(f"http://{address}{path}", body.encode()).read().decode()
            except urllib.error.HTTPError as error:
                return error.code, error.read().decode()

        yield post


def test_jobs_in_quick_succession_get_different_hosts(ask):
    answers = [ask("/slurm?count=2&like=unheard", "h[1-5]\n") for _ in range(2)]
    assert answers == ["h[1,3]", "h[2,4]"]


def test_one_who_asks_for_all_hosts_denies_nobody(ask):
    assert ask("/slurm?count=5", "h[1-5]") == "h[2,4-5,1,3]"
    assert [ask("/slurm?count=2", "h[1-5]") for _ in range(2)] == ["h[1,3]", "h[2,4]"]
    assert ask("/slurm?count=6", "h[1-5]") == (400, "6 hosts are wanted, and 5 are free")


def test_a_groups_pods_get_one_answer_and_other_pods_none(ask):
    def scored(labels, nodes):
        pod = {"metadata": {"namespace": "n", "labels": labels}}
        answer = ask("/kubernetes/prioritize", json.dumps({"Pod": pod, "NodeNames": nodes}))
        return [entry["Host"] for entry in json.loads(answer)]

    group = {"job-name": "x", "mlcc/hosts": "2"}
    assert scored(group, ["h1", "h2", "h3", "h4", "h5"]) == ["h1", "h3"]
    assert scored(group, ["h2", "h3", "h4", "h5"]) == ["h3"]
    assert scored({"job-name": "y"}, ["h2", "h4"]) == []


def test_bad_questions_are_told_why(ask):
    assert ask("/slurm", "h1") == (400, "'count' is missing")
    for path, body in [("/slurm?count=x", "h1"), ("/slurm?count=1", "h[1-")]:
        assert ask(path, body)[0] == 400
    for body in ("", "[]", '{"Pod": {"metadata": 1}, "NodeNames": []}'):
        assert ask("/kubernetes/prioritize", body)[0] == 400
    for namespace, nodes in [("n" * 257, []), ("n", ["h" * 257]), ("n", [["h1"]]), ("n", [1])]:
        body = json.dumps({"Pod": {"metadata": {"namespace": namespace}}, "NodeNames": nodes})
        assert ask("/kubernetes/prioritize", body)[0] == 400
    assert ask("/slurm?count=1", "h5") == "h5"
