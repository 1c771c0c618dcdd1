import pytest
from kubernetes import install_chart, kubernetes_cluster, start_pair, status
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

        inside = ["kubectl", "exec", "-n", "mlcc", "deploy/mlcc-switch", "--", "mlcc"]
        assert "paused job" in core.run(*inside, "pause", "default/a")
        secrets = ["kubectl", "get", "-n", "mlcc", "secret/mlcc-agent", "-ojsonpath={.data}"]
        before = core.run(*secrets)
        core.run("helm", "upgrade", "mlcc", "deploy/chart", "-n", "mlcc", "--reuse-values")
        assert core.run(*secrets) == before

        core.run("helm", "uninstall", "mlcc", "-n", "mlcc")
        eventually(lambda: not list(STATE.glob(f"ml_{testbed.name}_*")))
