import pytest
from standing import LOGS, standing, train

pytestmark = [pytest.mark.kernel, pytest.mark.timeout(300)]


def test_ddp_jobs_are_found_and_learn_the_same_weights():
    with standing("cubic"):
        expected = train("ab", 8)
    with standing("mlcc"):
        jobs = train("ab", 8)
        log = (LOGS / "h1.log").read_text()
    assert expected["a"]["weights"] != expected["b"]["weights"]
    for name, job in jobs.items():
        assert f"job {name!r} sends to 10.77.2.2" in log
        assert job["weights"] == expected[name]["weights"]
