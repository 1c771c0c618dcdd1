import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest

from mlcc.model import UserError
from mlcc.rpc import switch_pb2
from switch_emulator.history import Entry, Orders, Store, summarise
from switch_emulator.history import store as store_module

HOUR = 3600


def entry(name="a", start=0, **figures):
    return Entry(f"{name}{start}", 7, name, 8, False, start, start + HOUR, HOUR, **figures)


def verdict(*entries):
    return switch_pb2.Saving.Verdict.Name(summarise(entries, 0).total.verdict)


def test_savings_are_in_gpu_hours_and_percent_of_the_plain_time():
    timed = {"saved_s": HOUR / 4, "margin_s": HOUR / 40, "measured_s": HOUR}
    savings = summarise([entry(**timed), entry("b", **timed)], 0)
    hours, percent = savings.total.gpu_hours, savings.total.percent
    assert (hours.low, hours.value, hours.high) == pytest.approx((3.6, 4, 4.4))
    assert (percent.value, savings.jobs[0].gpu_hours.value) == (20, 2)
    assert summarise([entry(**timed)], HOUR * 3 / 4).total.gpu_hours.value == 0.5
    assert not summarise([entry(**timed)], HOUR + 1).jobs


def test_it_says_when_nothing_is_known_or_saved():
    assert verdict() == verdict(entry(unmeasured_s=HOUR)) == "NOT_KNOWN_YET"
    assert verdict(entry()) == verdict(entry(saved_s=9, margin_s=10, measured_s=HOUR)) == "NOTHING"
    assert verdict(entry(saved_s=-11, margin_s=10, measured_s=HOUR)) == "LOST"


def test_what_is_saved_opens_again_and_the_oldest_gives_way(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_ENTRIES", 3)
    orders = Orders({"", "7/a'; --"}, {"7/b": 2.5})
    store = Store(path := tmp_path / "new" / "switch.sqlite")
    store.save([entry(start=i) for i in range(5)], orders)
    store.save([entry(start=4, saved_s=1)])
    assert Store(path).read_orders() == orders
    assert Store(path).entries(0) == [entry(start=2), entry(start=3), entry(start=4, saved_s=1)]


@contextmanager
def no_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_what_a_full_disk_refuses_is_saved_later(tmp_path):
    store = Store(path := tmp_path / "switch.sqlite")
    store.save([entry()])
    with no_room():
        store.save([entry("b")], Orders({""}))
    assert "cannot write" in store.problem
    assert len(store.entries(0)) == 2
    store.save()
    assert (store.problem, Store(path).read_orders().paused) == ("", {""})
    assert len(Store(path).entries(0)) == 2


def test_a_file_that_cannot_be_read_is_refused_and_left_as_it_is(tmp_path):
    (path := tmp_path / "switch.sqlite").write_text("not a database" * 20)
    with pytest.raises(UserError, match="not a database; put a copy back"):
        Store(path).read_orders()
    assert path.read_text() == "not a database" * 20
    with closing(sqlite3.connect(path := tmp_path / "later.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="of a later MLCC"):
        Store(path).read_orders()
