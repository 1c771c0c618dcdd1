import pytest
from commands import complaint, output, result
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcc.model import Topology, format_hostlist, parse_hostlist
from switch_emulator.placement import Holds, Traffic, advise
from switch_emulator.placement.holds import HELD_S, MAX_HELD
from switch_emulator.scheduler import Forecast


def cluster(uplink=1.0):
    """Racks a to d of four hosts, two to a pod."""
    topology = Topology()
    for rack, pod in zip("abcd", "ppqq", strict=True):
        topology.add_pod(pod, 2 * uplink)
        topology.add_rack(rack, uplink, pod)
        for n in range(1, 5):
            topology.add_host(f"{rack}{n}", 1.0, rack)
    return topology


def busy(node, sending=0.8):
    load = ((f"{node}/up", 1.0), (f"{node}/down", 1.0))
    return Forecast(node, 1.0, load, (1 - sending,), (sending,), sending, 1 - sending, 0.0)


def place(count, free, *running, uplink=1.0, like=None):
    advice = advise(cluster(uplink), running, parse_hostlist(free), count, like or Traffic())
    return format_hostlist(sorted(advice.hosts)), round(advice.slowdown, 2)


@pytest.mark.parametrize(
    ("count", "free", "hosts"),
    [
        (2, "a[1-4],b[1-3],c[1-2],d1", "c[1-2]"),
        (1, "a[1-4],d1", "d1"),
        (6, "a[1-4],b[1-4],c[1-4],d[1-2]", "c[1-4],d[1-2]"),
        (5, "a[1-4],c[1-3],d[1-2]", "c[1-3],d[1-2]"),
        (9, "a[1-4],b[1-4],c[1-4],d1", "a[1-4],b[1-4],d1"),
    ],
)
def test_on_an_idle_network_a_job_spans_least_and_keeps_large_blocks_whole(count, free, hosts):
    assert place(count, free) == (hosts, 1)


def test_a_job_avoids_the_links_that_others_fill():
    free = "a[1-2],b[1-2],c[1-3],d[1-3]"
    assert place(4, free)[0] == "a[1-2],b[1-2]"
    assert place(4, free, busy("rack/a")) == ("c[1-3],d1", 1)
    assert place(2, "a[1-4]", busy("host/a1"), busy("host/a3")) == ("a[2,4]", 1)


def test_where_it_must_meet_another_it_chooses_one_that_it_can_take_turns_with():
    rivals = busy("rack/a", 0.9), busy("rack/c", 0.3)
    hosts, slowdown = place(4, "a[1-2],b[1-2],c[1-2],d[1-2]", *rivals)
    assert (hosts, slowdown < 1.05) == ("c[1-2],d[1-2]", True)


def test_the_slowdown_counts_a_narrow_uplink():
    assert place(4, "a[1-2],b[1-2]", uplink=0.5, like=Traffic((1.0,), (1.0,)))[1] == 1.5


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sets(st.sampled_from(parse_hostlist("a[1-4],b[1-4],c[1-4],d[1-4]")), min_size=1), st.data()
)
def test_the_answer_is_that_many_free_hosts_with_each_racks_together(free, data):
    count = data.draw(st.integers(1, len(free)))
    hosts = advise(cluster(), [busy("rack/b"), busy("pod/q")], sorted(free), count, Traffic()).hosts
    assert len(hosts) == len(free & set(hosts)) == count
    racks = [host[0] for host in hosts]
    assert racks == sorted(racks, key=racks.index)


def test_with_a_topology_it_needs_no_switch(tmp_path):
    racks = {"r1": ["n1", "n2", "n3"], "r2": ["n4", "n5"]}
    tables = [
        f'[[rack]]\nname = "{r}"\nuplink = "1Gbit"\nhosts = {hosts}' for r, hosts in racks.items()
    ]
    (path := tmp_path / "topology.toml").write_text("\n".join(tables))
    command = ["place", "--topology", path, "--count", 2, "--free"]
    assert output(*command, "n[1-5]") == "n[4-5]\n"
    assert result(*command, "n[1-4]") == {"hosts": ["n1", "n2"], "slowdown": 1}
    assert "'n6' is in no rack" in complaint(*command, "n[1-6]")
    assert "has only 1" in complaint(*command, "n1")


def test_the_oldest_holds_give_way_and_all_end():
    holds, free = Holds(), list("abcde")
    holds.hold(["a", "b"], now=0)
    holds.hold(["c", "d"], now=1)
    assert ["".join(holds.offer(free, n, now=2)) for n in (1, 2, 4)] == ["e", "abe", "abcde"]
    assert holds.offer(free, 1, now=HELD_S) == ["a", "b", "e"]


def test_the_oldest_holds_are_forgotten_past_the_limit():
    holds = Holds()
    holds.hold(["old"], now=0)
    holds.hold([f"h{n}" for n in range(MAX_HELD)], now=1)
    assert holds.offer(["old", "h0", "idle"], 1, now=2) == ["old", "idle"]
