import json

import pytest
from kubernetes import install_chart, kubernetes_cluster, replace_switch, start_pair, status
from pairs import release, steered_jobs, two_hosts
from rig import eventually

from ccp_agent.host import STATE

pytestmark = [pytest.mark.kernel, pytest.mark.cluster, pytest.mark.timeout(400)]


@pytest.mark.parametrize("vxlan", [False, True], ids=["bridge", "vxlan"])
def test_the_chart_steers_jobs_in_pods_and_leaves_nothing(vxlan):
    with two_hosts() as testbed, kubernetes_cluster(testbed, vxlan=vxlan) as (core, nodes):
        install_chart(testbed, core, nodes)
        start_pair(testbed, core)
        release(testbed, within_s=60)
        jobs = steered_jobs(core, look=status)
        assert [job["name"] for job in jobs] == ["default/a", "default/b"]

        def savings():
            return json.loads(core.run(*inside, "savings", "--json")).get("jobs", [])

        inside = ["kubectl", "exec", "-n", "mlcc", "deploy/mlcc-switch", "--", "mlcc"]
        assert "paused job" in core.run(*inside, "pause", "default/a")
        eventually(lambda: len(savings()) == 2, 40)
        core.run("kubectl", "delete", "jobs", "--all", "--wait=false")
        replace_switch(core)
        assert "resumed job" in core.run(*inside, "resume", "default/a")
        assert sorted(job["name"] for job in savings()) == ["default/a", "default/b"]

        core.run("helm", "uninstall", "mlcc", "-n", "mlcc")
        eventually(lambda: not list(STATE.glob(f"ml_{testbed.name}_*")))
        eventually(lambda: "mlcc" not in core.run("kubectl", "get", "-n", "mlcc", "configmaps"), 60)
