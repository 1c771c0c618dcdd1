"""Runs tests/kernel in each guest. The guests boot together, and each test waits for its own."""

import os
import shlex
import shutil
import sys

import pytest
from guests import SERIES, Guest

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1500)]

LOOP_DATAPATH = {"6.1": "bpf", "6.12": "netlink"}
"""The whole loop takes minutes in a guest, so the other two pairs are left to `make test-slow`."""


@pytest.fixture(scope="module")
def booted():
    if not shutil.which("qemu-system-x86_64"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("QEMU is missing; run make test-vm")
    options = "--disable-plugin-autoload -p pytest_timeout -p no:cacheprovider"
    options += " -v -rfEP --durations=15 --color=no"
    machines = {}
    try:
        for series in SERIES:
            guest = Guest(series)
            usual = f"tests/kernel -k 'not test_loop or {LOOP_DATAPATH[series]}'"
            tests = os.environ.get("GUEST_TESTS", usual)
            script = f"{shlex.quote(sys.executable)} -m pytest {options} {tests}\n"
            with guest.log.open("w") as log:
                machines[series] = guest.start(script, log)
        yield machines
    finally:
        for machine in machines.values():
            machine.kill()
            machine.wait()


@pytest.mark.parametrize("series", SERIES)
def test_the_kernel_tests_pass(booted, series):
    booted[series].wait()
    guest = Guest(series)
    log = guest.log.read_text(errors="replace")
    print(f"\nLinux {guest.release}\n{log[-30_000:]}")
    assert "guest status 0" in log
    assert "SKIPPED" not in log
