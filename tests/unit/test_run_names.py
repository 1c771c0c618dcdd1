from mlcc.model import JobName
from mlcc.rpc import switch_pb2
from switch_emulator.cluster.run_names import RunNames

A, B, C = (f"x@tcp://h{number}:29500" for number in (1, 2, 3))


class Switch:
    def __init__(self):
        self.running = set()
        self.names = RunNames(lambda: self.running)

    def hear(self, *jobs, user=0):
        demands = [switch_pb2.Demand(job=job, user=user) for job in jobs]
        self.names.shorten(demands)
        self.running |= {JobName(user, demand.job) for demand in demands}
        return [demand.job for demand in demands]


def test_only_a_users_second_run_of_a_name_shows_its_store():
    switch = Switch()
    assert switch.hear(A, B, A, "python@h1:4711") == ["x", B, "x", "python@h1:4711"]
    assert switch.hear(B, user=1000) == ["x"]
    assert A in switch.names.at_agents(JobName(0, "x"))
    assert switch.names.at_agents(JobName(0, B)) == [B]


def test_a_run_is_never_renamed_and_a_later_one_gets_the_name_that_is_free():
    switch = Switch()
    switch.hear(A, B)
    switch.running.remove(JobName(0, "x"))
    assert switch.hear(B) == [B]
    assert switch.hear(C, B) == ["x", B]
    assert switch.names.at_agents(JobName(0, "x")) == ["x", C]


def test_a_run_does_not_join_a_job_that_has_its_name():
    switch = Switch()
    assert switch.hear("x") + switch.hear(A) == ["x", A]
