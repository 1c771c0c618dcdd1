"""Loading and unloading the kernel module."""

import socket
from pathlib import Path

import pytest
from rig import Agent, Recorder, abort, connect, eventually, module_script, run

from mlcc_lab.testbed import owned_testbed
from mlcc_workloads.scenarios import Network

pytestmark = [pytest.mark.kernel, pytest.mark.guest]

REPORTING = "(def (Report (unused 0))) (when true (report))"


def test_the_load_script_explains_a_wrong_argument():
    done = module_script("ccp_kernel_load", "ipc=1")
    assert done.returncode == 1
    assert "only netlink" in done.stderr
    assert not Path("/sys/module/ccp").exists()


def test_twenty_cycles_in_use_leave_nothing_behind():
    run("mount", "-t", "debugfs", "none", "/sys/kernel/debug", check=True)
    with owned_testbed() as testbed:
        testbed.build(Network(hosts=2, link="1Gbit"), None, shaped=False)
        for cycle in range(20):
            assert module_script("ccp_kernel_load", "ipc=0").returncode == 0
            with Agent(testbed, "netlink", algorithm := Recorder(REPORTING)):
                pairs = connect(testbed, "ccp", count=5)
                for near, far in pairs:
                    near.sendall(bytes(20_000))
                    far.recv(20_000, socket.MSG_WAITALL)
                eventually(lambda algorithm=algorithm: len(algorithm.flows) == 5)
                if cycle == 19:
                    assert flow_allocations()
                    assert boards()
                    assert "still use it" in module_script("ccp_kernel_unload").stderr
                abort(*(end for pair in pairs for end in pair))
            assert Path("/sys/module/ccp/parameters/flows").read_text() == "0\n"
            if cycle == 19:
                eventually(lambda: not flow_allocations())
            unloaded = module_script("ccp_kernel_unload")
            assert unloaded.returncode == 0, unloaded.stderr
        assert not boards()


def flow_allocations():
    """What slub_debug has traced to the module, in the cache that holds its flows."""
    traces = Path("/sys/kernel/debug/slab/kmalloc-2k/alloc_traces").read_text().split("\n\n")
    for_life = "netlink", "register_btf_kfunc_id_set"  # the kernel frees these with the module
    return [t for t in traces if "[ccp]" in t and not any(name in t for name in for_life)]


def boards():
    """Mappings made by the module. Once it is gone, its addresses have no name."""
    mappings = [line.split() for line in Path("/proc/vmallocinfo").read_text().splitlines()]
    return [m for m in mappings if "vmalloc" in m and ("[ccp]" in m or m[2].startswith("0x"))]
