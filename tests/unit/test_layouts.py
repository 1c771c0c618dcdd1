import json

import pytest
from commands import complaint, mlcc
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcc.model import UserError, format_hostlist, parse_hostlist
from mlcc.schema import load_topology
from mlcc_lab.traces import read_layout

CONF = """# two pods
SwitchName=leaf1 Nodes=node[01-02],login1 LinkSpeed=100
switchname = leaf2 nodes="node[03,09]"  # spares
SwitchName=leaf3 \\
    Nodes=node10
SwitchName=spine1 Switches=leaf[1-2]
SwitchName=spine2 Switches=leaf[1-2]
SwitchName=spine3 Switches=leaf3
SwitchName=core Switches=spine[1-3]
"""
YAML = """---
- topology: none
  cluster_default: true
  flat: true
- topology: blocks
  block:
    blocks: [{block: b1, nodes: "node[01-10]"}]
- topology: fabric
  tree:
    switches:
      - {switch: leaf1, nodes: "node[01-02],login1"}
      - switch: leaf2
        nodes: node[03,09]
      - {switch: leaf3, nodes: node10}
      - {switch: spine1, children: "leaf[1-2]"}
      - {switch: spine2, children: "leaf[1-2]"}
      - {switch: spine3, children: leaf3}
"""
RACKS = {
    ("spine[1-2]", "leaf1"): ["node01", "node02", "login1"],
    ("spine[1-2]", "leaf2"): ["node03", "node09"],
    ("spine3", "leaf3"): ["node10"],
}


def read(tmp_path, text, *labels):
    (tmp_path / "file").write_text(text, newline="")
    return read_layout(tmp_path / "file", *labels or (None, None))


def nodes(**labels):
    items = [{"metadata": {"name": name, "labels": own}} for name, own in labels.items()]
    return json.dumps({"kind": "List", "items": items})


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("gpu[08-10,7],login", "gpu08 gpu09 gpu10 gpu7 login"),
        ("r[1-2]n[9-10]-ib", "r1n9-ib r1n10-ib r2n9-ib r2n10-ib"),
        ("a, b\nc a", "a b c"),
    ],
)
def test_host_lists_expand(text, hosts):
    assert parse_hostlist(text) == hosts.split()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a[1-2", "no partner"),
        ("a[3-1]", "no range"),
        ("a[x]", "no range"),
        ("a[0-999]b[0-999]", "limit"),
    ],
)
def test_a_wrong_host_list_is_explained(text, problem):
    with pytest.raises(ValueError, match=problem):
        parse_hostlist(text)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.from_regex(r"[ab]{0,1}(0{0,2}(8|9|10|11|99|100))?x?", fullmatch=True).filter(bool),
        unique=True,
    )
)
def test_a_host_list_gives_back_its_hosts(hosts):
    assert parse_hostlist(format_hostlist(hosts)) == hosts


def test_runs_of_hosts_are_folded():
    assert format_hostlist(["n08", "n09", "n10", "n12", "login", "m1"]) == "n[08-10,12],login,m1"


@pytest.mark.parametrize("text", [CONF, YAML], ids=["conf", "yaml"])
@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_slurms_files_give_racks_and_pods(tmp_path, text, save):
    assert read(tmp_path, save(text)).racks == RACKS


def test_blocks_and_rails_are_racks(tmp_path):
    blocks = "BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n3\nBlockSizes=2,4"
    assert read(tmp_path, blocks).racks == {("", "b1"): ["n1", "n2"], ("", "b2"): ["n3"]}
    rails = "SwitchName=r1 Nodes=n[1-2]\nSwitchName=r2 Nodes=n[1-2]\nSwitchName=top Switches=r[1-2]"
    assert read(tmp_path, rails).racks == {("", "r[1-2]"): ["n1", "n2"]}


def test_kubernetes_nodes_are_placed_by_their_labels(tmp_path):
    rack, pod = (f"topology.k8s.aws/network-node-layer-{n}" for n in (3, 2))
    text = nodes(a={rack: "x", pod: "p"}, b={rack: "y", pod: "q", "row": "7"}, head={})
    assert read(tmp_path, text) == ({("p", "p/x"): ["a"], ("q", "q/y"): ["b"]}, ["head"])
    assert read(tmp_path, text, "row", None) == ({("", "7"): ["b"]}, ["a", "head"])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (CONF.replace("[03,09]", "[03,09"), "line 3: a bracket"),
        (CONF.replace("leaf3\n", "leaf4\n"), "'leaf4' is under 'spine3', but is not defined"),
        (CONF + "Include more.conf", "line 10: 'include' is unknown"),
        (YAML.replace("switches:", "switch:"), "with the key 'switches'"),
        (YAML.replace("  tree", "\ttree"), "line 9"),
        ("- topology: a\n  flat: true", "no switch or block has nodes"),
        (nodes(a={}), "--rack-label"),
        ('{"items": [1]}', "is no topology.yaml or list of Kubernetes nodes"),
        ("name,rack\na,1", "ip, PSW and ASW.*topology.conf"),
    ],
    ids=range(9),
)
def test_a_wrong_file_is_explained(tmp_path, text, problem):
    with pytest.raises(UserError, match=problem):
        read(tmp_path, text)


def test_what_is_imported_is_a_topology(tmp_path):
    (source := tmp_path / "topology.conf").write_text(CONF)
    command = ["import", "topology", source, "--rack-uplink", "400Gbit"]
    assert "--pod-uplink" in complaint(*command)
    (path := tmp_path / "topology.toml").write_text(mlcc(*command, "--pod-uplink", "1Tbit").stdout)
    assert load_topology(path).place("node09") == ("leaf2", "spine[1-2]")
