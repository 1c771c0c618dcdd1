import pytest

from mlcc.model import parse_duration, parse_rate, parse_size


@pytest.mark.parametrize("text", ["1Gbit", "1 Gbps", "1gbit", "1000 Mbit/s", " 1e9bps ", "1 Gb/s"])
def test_ways_to_write_a_gigabit(text):
    assert parse_rate(text) == 125e6


def test_sizes_are_decimal_unless_they_say_otherwise():
    assert [parse_size(text) for text in ("24MB", "24 mb", "1MiB")] == [24e6, 24e6, 2**20]


@pytest.mark.parametrize(
    ("parse", "text", "problem"),
    [
        (parse_rate, "1GB/s", "bytes or bits"),
        (parse_size, "24Mb", "bits or bytes"),
        (parse_rate, 1000, "has no unit"),
        (parse_duration, "3 weeks", "unknown unit"),
        (parse_duration, "0ms", "above zero"),
        (parse_size, "-1MB", "above zero"),
        (parse_size, "1,5MB", "not a number"),
        (parse_rate, "1e999bit", "too large"),
    ],
)
def test_a_bad_quantity_is_explained(parse, text, problem):
    with pytest.raises(ValueError, match=problem):
        parse(text)
