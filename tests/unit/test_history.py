import os
import random
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from mlcc.model import UserError
from mlcc.rpc import switch_pb2
from switch_emulator.history import Entry, Orders, Store, summarise
from switch_emulator.history import store as store_module

HOUR, PAGE = 3600, 4096
ORDERS = Orders({"", "7/a'; --"}, {"7/b": 2.5})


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


def test_what_is_saved_opens_again(tmp_path):
    store = Store(path := tmp_path / "new" / "switch.sqlite")
    store.save([entry(), entry(start=1)], ORDERS)
    store.save([entry(start=1, saved_s=1)])
    assert Store(path).read_orders() == ORDERS
    assert Store(path).entries(0) == ([entry(), entry(start=1, saved_s=1)], [])


def history(count, jobs):
    """One entry an hour, on various numbers of GPUs."""
    timed = {"saved_s": 300.0, "margin_s": 50.0, "measured_s": 3000.0, "unmeasured_s": 100.0}
    return [
        entry(f"job{i % jobs}", i * HOUR, **timed)._replace(gpus=1 + i % 7) for i in range(count)
    ]


def figures(saving):
    hours = saving.gpu_hours
    return [hours.low, hours.value, hours.high, saving.used_gpu_hours, saving.unmeasured_gpu_hours]


@pytest.mark.parametrize("jobs", [2, 1000], ids=["lasting jobs", "ever new jobs"])
def test_old_entries_are_summed_up_and_the_total_stays(tmp_path, monkeypatch, jobs):
    monkeypatch.setattr(store_module, "MAX_ENTRIES", 400)
    store, entries = Store(tmp_path / "switch.sqlite"), history(800, jobs)
    for i in range(0, len(entries), 100):
        store.save(entries[i : i + 100])
        store.make_room(())
        kept, _ = store.entries(0)
        assert len(kept) <= 400
    for since in (0, 700 * HOUR):
        got, right = summarise(kept, since), summarise(entries, since)
        assert figures(got.total) == pytest.approx(figures(right.total))
        assert got.since == right.since
    got, right = (summarise(own, 0) for own in (kept, entries))
    by_name = {job.name: figures(job) for job in right.jobs}
    assert all(figures(job) == pytest.approx(by_name[job.name]) for job in got.jobs)
    assert len(got.jobs) >= min(jobs, 150)


def test_an_old_entry_that_still_grows_is_not_counted_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_ENTRIES", 50)
    store, entries = Store(tmp_path / "switch.sqlite"), history(100, 1)
    store.save(entries)
    store.make_room({entries[0].id})
    store.save(entries[:1])
    total = summarise(store.entries(0)[0], 0).total
    assert figures(total) == pytest.approx(figures(summarise(entries, 0).total))


def overwrite(path, page, junk, offset=0):
    """Returns what was there. Pages count from 1."""
    with path.open("r+b") as file:
        before = os.pread(file.fileno(), len(junk), at := (page - 1) * PAGE + offset)
        os.pwrite(file.fileno(), junk, at)
    return before


@pytest.mark.parametrize(
    "junk", [bytes(PAGE), random.Random(1).randbytes(PAGE)], ids=["0", "noise"]
)
@pytest.mark.parametrize("is_running", [False, True])
def test_a_damaged_page_costs_only_what_was_on_it(tmp_path, junk, is_running):
    orders, entries = Orders({"7/a"}, {"7/b": 2.5}), history(200, 200)
    Store(whole := tmp_path / "whole").save(entries, orders)
    for page in range(1, whole.stat().st_size // PAGE + 1):
        store = Store(path := Path(shutil.copy(whole, tmp_path / str(page))))
        if is_running:
            store.read_orders()
        lost = overwrite(path, page, junk)
        if is_running:
            store.save([entry("new")], orders)
            store.entries(0)
            assert Store(path).read_orders() == orders
        else:
            got = store.read_orders()
            assert got.paused == ({""} if page == 1 else orders.paused)  # that has the schema
            assert ("all jobs are paused" in store.problem) == (page == 1)
            assert got.weights == orders.weights or b"7/b" in lost
            assert not list(tmp_path.glob(f"{page}.*"))  # a mere reader changes nothing
            store.save()
            assert Store(path).read_orders() == got
        kept, warnings = Store(path).entries(0)
        assert all(e.id.encode() + b"\x07" + e.name.encode() in lost for e in {*entries} - {*kept})
        assert set(kept) - set(entries) == ({entry("new")} if is_running else set())
        if warnings or not is_running or len(kept) < len(entries):
            [copy] = tmp_path.glob(f"{page}.damaged-*")
            assert f"may be missing; remove {copy.name}" in warnings[0]
            copy.unlink()
            assert Store(path).entries(0) == (kept, [])


def test_a_value_of_the_wrong_type_costs_only_its_row(tmp_path):
    store, entries = Store(path := tmp_path / "switch.sqlite"), history(5, 5)
    store.save(entries)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE entries SET used_s = 'x' WHERE name = 'job0'")
    kept, [warning] = store.entries(0)
    assert (kept, "damaged" in warning) == (entries[1:], True)


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_pause_outlasts_the_loss_of_the_file_under_a_running_switch(tmp_path, lose):
    store = Store(path := tmp_path / "switch.sqlite")
    store.save(orders=ORDERS)
    lose(path)
    store.save()
    assert Store(path).read_orders() == ORDERS


def test_a_repair_that_was_cut_short_is_finished(tmp_path):
    Store(tmp_path / "switch.sqlite.rebuilt").save([entry()], ORDERS)
    store = Store(tmp_path / "switch.sqlite")
    assert (store.read_orders(), store.entries(0)) == (ORDERS, ([entry()], []))


@contextmanager
def no_room(beyond=0):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (beyond, before[1]))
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
    assert len(store.entries(0)[0]) == 2
    store.save()
    assert (store.problem, Store(path).read_orders().paused) == ("", {""})
    assert len(Store(path).entries(0)[0]) == 2


def test_a_damaged_file_is_served_and_left_alone_while_the_disk_is_full(tmp_path):
    entries = history(200, 200)
    Store(path := tmp_path / "switch.sqlite").save(entries, ORDERS)
    overwrite(path, 2, bytes(PAGE))  # the root of the entries
    damaged, store = path.read_bytes(), Store(path)
    with no_room(beyond=2 * PAGE + 1024):
        assert store.read_orders() == ORDERS
        kept, [warning] = store.entries(0)
    assert (sorted(kept), "is damaged" in warning) == (sorted(entries), True)
    assert ("cannot write" in store.problem, path.read_bytes()) == (True, damaged)
    store.save()
    assert (Store(path).read_orders(), len(Store(path).entries(0)[0])) == (ORDERS, 200)


def test_a_file_that_cannot_be_read_is_refused_and_left_as_it_is(tmp_path):
    (path := tmp_path / "switch.sqlite").write_text("not a database" * 20)
    with pytest.raises(UserError, match="not a database; put a copy back"):
        Store(path).read_orders()
    assert path.read_text() == "not a database" * 20
    with closing(sqlite3.connect(path := tmp_path / "later.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(UserError, match="of a later MLCC"):
        Store(path).read_orders()
