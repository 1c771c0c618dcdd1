"""The manual's example is a pyportus script with a flag of its own."""

import re
from pathlib import Path

import pytest
from rig import Stream, eventually

pytestmark = pytest.mark.kernel

GUIDE = Path(__file__).parents[2] / "docs/research/algorithms.md"


def test_the_example_of_the_guide_runs(testbed, datapath, tmp_path):
    example = tmp_path / "aimd.py"
    example.write_text(re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.S)[1])
    flags = ["--datapath", datapath, "--algorithm", str(example), "--max-packets", "23"]
    testbed.start_agents(["h1"], *flags)
    try:
        with Stream(testbed) as stream:
            eventually(lambda: stream.cwnd == 23)
            assert stream.throughput(1) > 0
            assert stream.cwnd == 23
    finally:
        testbed.daemons["h1"].terminate()
    assert testbed.daemons["h1"].wait() == 0
    assert "Traceback" not in testbed.log("h1")
