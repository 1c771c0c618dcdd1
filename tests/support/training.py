"""Real training jobs on a testbed, for the tests and for benchmarks/hooks.py."""

import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

from mlcc_lab.testbed import owned_testbed, replay

METRICS = "127.0.0.1:9411"
FETCH = f"""
from urllib.request import build_opener, ProxyHandler
print(build_opener(ProxyHandler({{}})).open("http://{METRICS}/metrics").read().decode())
"""


def train(network, jobs, algorithm, iterations):
    """Each job's times, and under mlcc what h2's agent knows: [job, source, figure]."""
    with owned_testbed() as testbed:
        testbed.build(network, "cubic" if algorithm == "mlcc" else algorithm)
        if algorithm == "mlcc":
            testbed.start_switch()
            testbed.start_agents(network.host_names, f"--metrics={METRICS}")
        text = ""

        def read_at_the_end(done):
            """The agent forgets a job as soon as it has ended."""
            nonlocal text
            if done >= 1 and algorithm == "mlcc":
                fetch = testbed.popen("h2", [sys.executable, "-c", FETCH], stdout=subprocess.PIPE)
                text = fetch.communicate()[0].decode()

        times, _ = replay(testbed, jobs, iterations, read_at_the_end)
    known = {
        (sample.labels["name"], sample.labels["source"], family.name.split("_")[3]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if family.name.startswith("mlcc_agent_job_")
    }
    return times, known
