import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcc.model import format_hostlist, parse_hostlist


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
        ("a]", "no partner"),
        ("a[1[2]]", "no partner"),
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


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("n" * 5000 + "[1-100000]", "256 characters"),
        ("n" * 251 + "[1-100000]", "256 characters"),
        ("n" * 250 + "[1-99999]," + "m" * 257, "256 characters"),
        ("[1-9]" * 50_000, "256 characters"),
        ("n" * 250 + "[1-100000],m", "100,000 hosts"),
        ("n[" + "1," * 200_000 + "1]", "100,000 hosts"),
    ],
    ids=range(6),
)
def test_a_list_past_a_limit_is_refused_before_it_is_expanded(text, limit):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=limit):
            parse_hostlist(text)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_a_list_at_both_limits_is_read():
    hosts = parse_hostlist("n" * 250 + "[1-100000]")
    assert (len(hosts), len(hosts[-1])) == (100_000, 256)
