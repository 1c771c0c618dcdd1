"""Installs, upgrades and purges the Debian package under systemd, in a guest where a job runs."""

import platform
import shutil
from pathlib import Path

import pytest
from guests import ROOT, Guest, sh
from readme import readme_line

pytestmark = [pytest.mark.kernel, pytest.mark.cluster, pytest.mark.timeout(1200)]

PACKAGES = "busybox,iproute2,libelf1,python3,sudo,systemd,systemd-sysv"
UNIT = """
[Service]
ExecStart=/bin/sh /root/package.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
"""


def test_the_package_comes_and_goes_under_a_running_job(tmp_path):
    tree, suite = tmp_path / "tree", platform.freedesktop_os_release()["VERSION_CODENAME"]
    sh("mmdebstrap", "--quiet", "--variant=apt", f"--include={PACKAGES}", suite, tree)
    for path in (Path(__file__).with_name("package.sh"), *ROOT.glob("dist/*.deb")):
        shutil.copy(path, tree / "root")
    (tree / "root/install").write_text(readme_line("sudo apt-get install"))
    (tree / "root/enable").write_text(readme_line("sudo systemctl enable"))
    (tree / "etc/systemd/system/test.service").write_text(UNIT)
    (tree / "etc/hostname").write_text("localhost\n")
    sh("chroot", tree, "systemctl", "add-wants", "multi-user.target", "test.service")
    sh("chroot", tree, "systemctl", "mask", "serial-getty@ttyS0.service")
    sh("mke2fs", "-q", "-t", "ext4", "-d", tree, tmp_path / "disk", "2G")
    shutil.rmtree(tree)

    (guest := Guest("6.1")).unpack()
    with (tmp_path / "console").open("w") as log, guest.boot(tmp_path / "disk", log) as machine:
        try:
            machine.wait()
        finally:
            machine.kill()
    console = (tmp_path / "console").read_text(errors="replace")
    assert "guest status 0" in console, console[-8000:]
