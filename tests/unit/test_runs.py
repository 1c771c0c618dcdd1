"""The history of jobs' pace."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mlcc.model import JobName
from mlcc.rpc import switch_pb2
from switch_emulator.history import Run, Store, answer, runs, store

START, DAY_S = 1.8e9, 86_400
RELEASED = Path(__file__).parents[1] / "fixtures/1cc5f2c/state/switch.sqlite"


def lived(name, seconds, start=START, slow=range(0)):
    run = Run(JobName(7, name))
    for at in range(0, seconds + 1, 5):
        run.add(start + at, *(2.0, 2.0) if at in slow else (1.0, 1.0))
        if at % 600 == 0:
            run.take()
    return run


def ask(paces, since):
    return answer(paces, switch_pb2.WhyRequest(since=since, with_series=True))


def test_a_week_takes_few_points_and_keeps_its_mean_and_the_last_hour():
    week_s = 7 * DAY_S
    pace = lived("a", week_s, slow=range(week_s - 3595, week_s - 1795)).take()
    assert len(pace.ends) < 150
    [whole], [hour], [lately] = (ask([pace], START + week_s - s) for s in (week_s, 3600, 900))
    assert whole.period == pytest.approx(week_s / (week_s - 900))
    assert (hour.slowdown, lately.slowdown) == (pytest.approx(4 / 3, rel=0.05), 1)


def test_a_clock_that_is_set_back_leaves_the_series_in_order():
    (run := lived("a", 60)).add(START - 500, 1.0, 1.0)
    assert list(run.pace.ends) == sorted(run.pace.ends) and min(run.pace.seconds) >= 0


def test_the_costliest_findings_stay_and_an_open_one_is_stored_as_ended():
    run = lived("a", 600)
    for i in range(100):
        run.note(None, switch_pb2.Finding(since=START, until=START + 100 - i, cost=1))
    place = run.note(None, switch_pb2.Finding(since=START + 500))
    assert len(run.pace.findings) == runs.MAX_FINDINGS
    assert max(finding.until for finding in run.pace.findings) == START + 100
    [job] = ask([run.take()], START + 200)
    assert [finding.until for finding in job.findings] == [START + 600]
    assert not run.pace.findings[place].HasField("until")


def test_the_released_file_migrates_with_all_that_it_had(tmp_path):
    path = Path(shutil.copy(RELEASED, tmp_path))
    before = Store(path).read_orders(), Store(path).entries(0)
    assert path.read_bytes() == RELEASED.read_bytes()
    first, second = lived("a", 60), lived("a", 60, START + 1000)
    Store(path).save_runs({run.id: run.take() for run in (first, second)})
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchall() == [(2,)]
    assert (Store(path).read_orders(), Store(path).entries(0)) == before
    stored, warnings = Store(path).runs(START - 1, "a")
    [job] = ask(stored.values(), START - 1)
    assert (job.user, job.has_ended, sum(job.seconds), warnings) == (7, True, 120, [])
    assert list(Store(path).runs(START + 500, "")[0]) == [second.id]


def test_the_oldest_runs_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_RUNS", 3)
    own = Store(tmp_path / "switch.sqlite")
    for i in range(6):
        own.save_runs({str(i): lived("a", 10, START + i).take()})
    assert sorted(own.runs(0, "")[0]) == ["3", "4", "5"]


def test_runs_wait_for_a_disk_that_fails(tmp_path):
    (folder := tmp_path / "state").touch()
    (own := Store(folder / "switch.sqlite")).save_runs({"x": lived("a", 10).take()})
    assert "cannot write" in own.problem and list(own.runs(0, "")[0]) == ["x"]
    folder.unlink()
    own.save_runs({})
    assert list(Store(folder / "switch.sqlite").runs(0, "")[0]) == ["x"]
    assert not own.problem
