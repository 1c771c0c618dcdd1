"""Debian's kernels in QEMU. A guest sees this machine's files read-only, and has no network.

As a program, it fetches the kernels and builds the module for them.
"""

import compileall
import lzma
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "build" / "vm"
SERIES = ["6.1", "6.12"]
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "veth", "sch_tbf", "sch_netem", "sch_fq", "tcp_bbr"]
MODULES += ["sch_prio", "cls_u32", "tcp_diag", "inet_diag", "tcp_dctcp"]
SHARE = ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
SOURCES = f"""\
deb [arch=amd64 signed-by={KEYRING}] http://deb.debian.org/debian bookworm main
deb [arch=amd64 signed-by={KEYRING}] http://deb.debian.org/debian-security bookworm-security main
"""
INIT = """\
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
mkdir /host/run/tmp
cp /script /bin/busybox /host/run/
exec switch_root /host /bin/sh -c '
    sh -e /run/script; echo "guest status $?"; /run/busybox poweroff -f'
"""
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


class Guest:
    def __init__(self, series):
        self.series = series
        self.folder = CACHE / series
        self.tree = self.folder / "tree"
        self.module_folder = self.folder / "kernel"
        self.log = self.folder / "console.log"

    @property
    def release(self):
        return next(self.tree.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-")

    @property
    def headers(self):
        return self.tree / f"usr/src/linux-headers-{self.release}"

    def prepare(self):
        self.unpack()
        ignore = shutil.ignore_patterns("*.o", "*.ko", ".*", "*.mod*")
        shutil.copytree(ROOT / "kernel", self.module_folder, ignore=ignore, dirs_exist_ok=True)
        environment = {k: v for k, v in os.environ.items() if not k.startswith("MAKE")}
        options = [f"KDIR={self.headers}", "CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-Werror"]
        sh("make", "-C", self.module_folder, *options, env=environment)

    def start(self, script, log):
        """Runs a shell script in the checkout. The log ends with "guest status N"."""
        return self._run(self.initramfs(INIT, MODULES, script), log, *SHARE)

    def boot(self, disk, log):
        """Starts the system on an ext4 image."""
        initramfs = self.initramfs(DISK_INIT, MODULES + DISK_MODULES)
        return self._run(initramfs, log, "-drive", f"file={disk},format=raw,if=virtio,cache=unsafe")

    def command(self, initramfs, *devices, arguments=""):
        arguments += " console=ttyS0 quiet panic=-1 mitigations=off"
        arguments += " norandmaps"  # programs start sooner where their libraries do not move
        return [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", "2048"),
            *("-cpu", "Nehalem"),  # the least that NumPy's wheels run on
            *("-nographic", "-no-reboot", "-nic", "none", *devices),
            *("-kernel", str(self.tree / f"boot/vmlinuz-{self.release}")),
            *("-initrd", str(initramfs), "-append", arguments),
        ]

    def _run(self, initramfs, log, *devices):
        arguments = "maxcpus=1"  # the tests of races turn the second on; else it only slows both
        arguments += " slub_debug=FZP;FZPU,kmalloc-2k"  # tracing is slow; that cache has our flows
        command = self.command(initramfs, "-smp", "2", *devices, arguments=arguments)
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def unpack(self):
        if (self.folder / "unpacked").exists():
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        self.tree.mkdir(parents=True)
        apt = _private_apt()
        pattern = rf"linux-image-({re.escape(self.series)}\.\d+(?:-\d+|\+\w+))-amd64-unsigned"
        versions = re.findall(pattern, sh("apt-cache", *apt, "pkgnames", "linux-image-"))
        version = max(versions, key=lambda text: [int(n) for n in re.findall(r"\d+", text)])
        headers = f"linux-headers-{version}-amd64"
        kbuild = re.search(r"linux-kbuild-\S+", sh("apt-cache", *apt, "depends", headers))[0]
        image, common = f"linux-image-{version}-amd64-unsigned", f"linux-headers-{version}-common"
        sh("apt-get", *apt, "download", image, headers, common, kbuild, cwd=self.folder)
        for package in self.folder.glob("*.deb"):
            sh("dpkg", "-x", package, self.tree)
            package.unlink()
        makefile = self.headers / "Makefile"
        makefile.write_text(makefile.read_text().replace(" /usr/src/", f" {self.tree}/usr/src/"))
        if not (self.tree / "lib").exists():
            (self.tree / "lib").symlink_to("usr/lib")
        sh("/sbin/depmod", "-b", self.tree, self.release)
        (self.folder / "unpacked").touch()

    def initramfs(self, init, modules, script=""):
        root = self.folder / "initramfs"
        shutil.rmtree(root, ignore_errors=True)
        for folder in ("bin", "modules", "host"):
            (root / folder).mkdir(parents=True)
        shutil.copy("/bin/busybox", root / "bin")
        query = ["/sbin/modprobe", "-d", self.tree, "-S", self.release, "--show-depends", "-a"]
        paths = dict.fromkeys(re.findall(r"^insmod (\S+)", sh(*query, *modules), re.M))
        for i, path in enumerate(map(Path, paths)):
            data = path.read_bytes()
            data = lzma.decompress(data) if path.suffix == ".xz" else data
            (root / f"modules/{i:02}.ko").write_bytes(data)
        setup = (
            "export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run/tmp HOME=/run/tmp LANG=C.UTF-8\n"
            f"export MLCC_TEST_MODULE={shlex.quote(str(self.module_folder))}\n"
            f"cd {shlex.quote(str(ROOT))}\nip link set lo up\n"
        )
        (root / "script").write_text(setup + script)
        (root / "init").write_text(init)
        (root / "init").chmod(0o755)
        sh("sh", "-c", "find . | cpio -o -H newc >../initramfs.cpio", cwd=root)
        return self.folder / "initramfs.cpio"


def _private_apt():
    """Options for an apt of our own, so that any Debian or Ubuntu finds the same kernels."""
    state = CACHE / "apt"
    for folder in ("lists/partial", "archives/partial", "empty"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "sources.list").write_text(SOURCES)
    settings = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "empty",
        "Dir::State::Lists": state / "lists",
        "Dir::Cache": state,
        "APT::Architecture": "amd64",
        "APT::Sandbox::User": "root",
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    sh("apt-get", *options, "update")
    return options


if __name__ == "__main__":
    for series in SERIES:
        Guest(series).prepare()
    for package in ("baselines", "ccp_agent", "mlcc", "mlcc_lab", "switch_emulator", "workloads"):
        compileall.compile_dir(ROOT / package, quiet=1)  # a guest is slow, and cannot save them
