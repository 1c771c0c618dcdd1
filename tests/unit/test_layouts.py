import json

import pytest
import yaml
from commands import complaint, mlcc

from mlcc.model import UserError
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
SCONTROL = """SwitchName=leaf1 Level=0 LinkSpeed=100 Nodes=node[01-02],login1
SwitchName=leaf2 Level=0 LinkSpeed=1 Nodes=node[03,09]
SwitchName=leaf3 Level=0 LinkSpeed=1 Nodes=node10
SwitchName=spine1 Level=1 LinkSpeed=1 Nodes=login1,node[01-03,09] Switches=leaf[1-2]
SwitchName=spine2 Level=1 LinkSpeed=1 Nodes=login1,node[01-03,09] Switches=leaf[1-2]
SwitchName=spine3 Level=1 LinkSpeed=1 Nodes=node10 Switches=leaf3
SwitchName=core Level=2 LinkSpeed=1 Nodes=login1,node[01-03,09-10] Switches=spine[1-3]
"""
LEFT = "in no rack, and left out: "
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
    assert read(tmp_path, text) == ({("p", "p/x"): ["a"], ("q", "q/y"): ["b"]}, [f"{LEFT}head"])
    assert read(tmp_path, text, "row", None) == ({("", "7"): ["b"]}, [f"{LEFT}a,head"])
    assert read(tmp_path, yaml.dump(json.loads(text))) == read(tmp_path, text)
    with pytest.raises(UserError, match="no node has the label hall"):
        read(tmp_path, text, "row", "hall")


@pytest.mark.parametrize(
    ("rack", "pod"),
    [
        ("fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"),
        ("network.topology.nvidia.com/leaf", "network.topology.nvidia.com/spine"),
        ("network.topology.nvidia.com/block", "network.topology.nvidia.com/spine"),
        ("cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"),
        ("oci.oraclecloud.com/rdma.local_block_id", "oci.oraclecloud.com/rdma.network_block_id"),
    ],
)
def test_the_labels_of_each_cloud_need_no_flag(tmp_path, rack, pod):
    text = nodes(a={rack: "x", pod: "p"}, b={rack: "y", pod: "q"}, c={rack: "no-imds-data"})
    assert read(tmp_path, text) == ({("p", "p/x"): ["a"], ("q", "q/y"): ["b"]}, [f"{LEFT}c"])


def test_networks_of_different_depths_all_give_racks(tmp_path):
    def layers(*names):
        return {f"topology.k8s.aws/network-node-layer-{n}": v for n, v in enumerate(names, start=1)}

    text = nodes(a=layers("top", "m", "p", "x"), b=layers("top", "q", "y"), c=layers("top", "z"))
    racks = {("p", "p/x"): ["a"], ("q", "q/y"): ["b"], ("", "top/z"): ["c"]}
    assert read(tmp_path, text) == (racks, [])
    text = CONF.replace("SwitchName=spine3 Switches=leaf3\n", "").replace("[1-3]", "[1-2],leaf3")
    assert read(tmp_path, text).racks[("", "leaf3")] == ["node10"]


def test_what_scontrol_prints_gives_the_same_as_the_files(tmp_path):
    assert read(tmp_path, SCONTROL) == (RACKS, [])
    blocks = """BlockName=b1 BlockIndex=0 Nodes=n[1-2] BlockSize=2
BlockName=b2 BlockIndex=1 Nodes=n3 BlockSize=2
AggregatedBlock=b[1-2] BlockIndex=2 Nodes=n[1-3] BlockSize=4"""
    assert read(tmp_path, blocks).racks == {("", "b1"): ["n1", "n2"], ("", "b2"): ["n3"]}
    all_keys = YAML.replace("flat: true", "flat: true\n  tree: {}\n  block: {}")
    assert read(tmp_path, all_keys) == (RACKS, ["left out: the topology 'blocks'"])


def test_an_odd_row_of_a_table_costs_only_itself(tmp_path):
    racks, [note] = read(tmp_path, 'ip,PSW,ASW\na,P,R\n"b,P,\nc,P,R\na,P,R\n')
    assert (racks, "line 3: ASW: is empty" in note) == ({("P", "P/R"): ["a", "c"]}, True)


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
        ("name,rack\na,1", "ip, PSW and ASW.*topology.conf.*scontrol.*kubectl"),
        ('{"jobs": []}', "ip, PSW and ASW.*topology.conf.*scontrol.*kubectl"),
        ("SwitchName=a Nodes=n[1-100000]\n" * 11, "limit of 1,000,000 names"),
    ],
    ids=range(11),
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
