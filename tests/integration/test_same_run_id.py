from switches import Host, on_the_loop, running_switch

from mlcc.client import fetch


@on_the_loop
async def test_runs_of_one_id_on_hosts_of_their_own_are_two_jobs():
    with running_switch() as switch:
        runs = {"sink": None, "a": "x@tcp://a:29500", "b": "x@tcp://b:29500"}
        hosts = [Host(host, job, [switch.address]) for host, job in runs.items()]
        try:
            await hosts[1].takes_turns()
            jobs = (await fetch([switch.address])).jobs
        finally:
            await Host.stop(hosts)
    assert sorted(job.name for job in jobs) in (["x", runs["a"]], ["x", runs["b"]])
