"""Runs tests/kernel in each guest. The guests boot together, and each test waits for its own."""

import os
import shlex
import shutil
import sys

import pytest
from guests import SERIES, Guest

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1500)]

CHOSEN = {"6.1": "not (test_loop or five_thousand or twenty_cycles)", "6.12": "not bpf"}
"""eBPF and its whole loop also run on this machine's own kernel. `make test-slow` runs the rest."""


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
            tests = os.environ.get("GUEST_TESTS", f"tests/kernel -k '{CHOSEN[series]}'")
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
