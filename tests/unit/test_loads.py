"""Which links a job is taken to load, for choosing paths and finding its rivals."""

import pytest

from mlcc.model import Demand, JobName, Progress, Transfer
from mlcc_workloads.scenarios import Network
from switch_emulator.policies import make_policy
from switch_emulator.scheduler import Scheduler

UNLEARNED, LEARNED = Progress(True), Progress(True, volume=10**6, period_s=1.0, gap_s=0.5)


def load(**progress_by_ends):
    scheduler = Scheduler(Network(hosts=3, link="1Gbit").topology(), make_policy("mlcc"))
    demands = [
        Demand(Transfer(JobName(0, "a"), *ends.split("_")), p)
        for ends, p in progress_by_ends.items()
    ]
    scheduler.handle(0.0, demands)
    return dict(scheduler.jobs[JobName(0, "a")].full_speed(scheduler.capacity)[1])


@pytest.mark.parametrize("first", [UNLEARNED, LEARNED])
@pytest.mark.parametrize("second", [UNLEARNED, LEARNED])
def test_all_hosts_load_their_links_whichever_learns_the_job_first(first, second):
    links = [f"host/{host}/{way}" for host in ("h1", "h2") for way in ("up", "down")]
    assert load(h1_h2=first, h2_h1=second) == dict.fromkeys(links, 1.0)


def test_a_transfer_that_is_no_part_of_its_hosts_iteration_loads_nothing():
    assert load(h1_h2=LEARNED, h1_h3=UNLEARNED) == {"host/h1/up": 1.0, "host/h2/down": 1.0}
