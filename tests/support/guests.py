"""Debian's kernels in QEMU. A guest sees this machine's files read-only, and has no network.

As a program, it fetches the kernels and builds the module for them.
"""

import compileall
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from mlcc_lab.testbed.guest_kernel import INIT, SHARE, SHARE_MODULES, GuestKernel

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "build" / "vm"
SERIES = ["6.1", "6.12"]
MODULES = [*SHARE_MODULES, "veth", "sch_tbf", "sch_netem", "sch_fq", "tcp_bbr"]
MODULES += ["sch_prio", "cls_u32", "tcp_diag", "inet_diag", "tcp_dctcp"]

DISK_MODULES = ["virtio_blk", "crc32c_generic", "ext4"]
DISK_INIT = """\
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mkdir -p /dev && mount -t devtmpfs dev /dev && mount -t ext4 /dev/vda /host
exec switch_root /host /sbin/init
"""


def sh(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


class Guest(GuestKernel):
    def __init__(self, series):
        super().__init__(series, CACHE)
        self.module_folder = self.folder / "kernel"
        self.log = self.folder / "console.log"

    @property
    def headers(self):
        return self.tree / f"usr/src/linux-headers-{self.release}"

    def prepare(self):
        self.unpack()
        makefile = self.headers / "Makefile"
        makefile.write_text(makefile.read_text().replace(" /usr/src/", f" {self.tree}/usr/src/"))
        ignore = shutil.ignore_patterns("*.o", "*.ko", ".*", "*.mod*")
        shutil.copytree(ROOT / "kernel", self.module_folder, ignore=ignore, dirs_exist_ok=True)
        environment = {k: v for k, v in os.environ.items() if not k.startswith("MAKE")}
        options = [f"KDIR={self.headers}", "CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-Werror"]
        sh("make", "-C", self.module_folder, *options, env=environment)

    def start(self, script, log):
        """Runs a shell script in the checkout. The log ends with "guest status N"."""
        setup = f"export MLCC_TEST_MODULE={shlex.quote(str(self.module_folder))}\n"
        setup += f"cd {shlex.quote(str(ROOT))}\n"
        return self._run(self.initramfs(self.folder, INIT, MODULES, setup + script), log, *SHARE)

    def boot(self, disk, log):
        """Starts the system on an ext4 image."""
        initramfs = self.initramfs(self.folder, DISK_INIT, MODULES + DISK_MODULES)
        return self._run(initramfs, log, "-drive", f"file={disk},format=raw,if=virtio,cache=unsafe")

    def _run(self, initramfs, log, *devices):
        arguments = "maxcpus=1"  # the tests of races turn the second on; else it only slows both
        arguments += " slub_debug=FZP;FZPU,kmalloc-2k"  # tracing is slow; that cache has our flows
        command = self.command(initramfs, "-smp", "2", *devices, arguments=arguments)
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def packages(self, version, apt):
        headers = f"linux-headers-{version}-amd64"
        kbuild = re.search(r"linux-kbuild-\S+", sh("apt-cache", *apt, "depends", headers))[0]
        return [*super().packages(version, apt), headers, f"linux-headers-{version}-common", kbuild]


if __name__ == "__main__":
    for series in SERIES:
        Guest(series).prepare()
    for package in ("baselines", "ccp_agent", "mlcc", "mlcc_lab", "switch_emulator", "workloads"):
        compileall.compile_dir(ROOT / package, quiet=1)  # a guest is slow, and cannot save them
