"""A Debian kernel for QEMU. Its guest sees this machine's files, read-only."""

import lzma
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlcc.model import UserError

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
SOURCES = f"""\
deb [arch=amd64 signed-by={KEYRING}] http://deb.debian.org/debian bookworm main
deb [arch=amd64 signed-by={KEYRING}] http://deb.debian.org/debian-security bookworm-security main
"""
BUSYBOX, QEMU = Path("/bin/busybox"), "qemu-system-x86_64"

SHARE = ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
SHARE_MODULES = ["virtio_pci", "9pnet_virtio", "9p"]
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
"""With SHARE and its modules, it runs the script."""

PROLOGUE = """\
export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run/tmp HOME=/run/tmp LANG=C.UTF-8
ip link set lo up
"""


class GuestKernel:
    def __init__(self, series: str, cache: Path) -> None:
        self.series, self.folder = series, cache / series
        self.tree = self.folder / "tree"
        self._cache = cache

    @property
    def release(self) -> str:
        return next(self.tree.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-")

    def unpack(self) -> None:
        """Fetches the latest of its series, unless the cache has one."""
        if (self.folder / "unpacked").exists():
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        self.tree.mkdir(parents=True)
        apt = self._private_apt()
        pattern = rf"linux-image-({re.escape(self.series)}\.\d+(?:-\d+|\+\w+))-amd64-unsigned"
        versions = re.findall(pattern, _run("apt-cache", *apt, "pkgnames", "linux-image-"))
        if not versions:
            raise UserError(f"cannot fetch Linux {self.series} from Debian; check the network")
        version = max(versions, key=lambda text: [int(n) for n in re.findall(r"\d+", text)])
        _run("apt-get", *apt, "download", *self.packages(version, apt), cwd=self.folder)
        for package in self.folder.glob("*.deb"):
            _run("dpkg", "-x", package, self.tree)
            package.unlink()
        if not (self.tree / "lib").exists():
            (self.tree / "lib").symlink_to("usr/lib")
        _run("/sbin/depmod", "-b", self.tree, self.release)
        (self.folder / "unpacked").touch()

    def packages(self, version: str, apt: list[str]) -> list[str]:
        return [f"linux-image-{version}-amd64-unsigned"]

    def initramfs(self, folder: Path, init: str, modules: Sequence[str], script: str = "") -> Path:
        shutil.rmtree(root := folder / "initramfs", ignore_errors=True)
        for name in ("bin", "modules", "host"):
            (root / name).mkdir(parents=True)
        shutil.copy(BUSYBOX, root / "bin")
        query = ["/sbin/modprobe", "-d", self.tree, "-S", self.release, "--show-depends", "-a"]
        paths = dict.fromkeys(re.findall(r"^insmod (\S+)", _run(*query, *modules), re.M))
        for i, path in enumerate(map(Path, paths)):
            data = path.read_bytes()
            data = lzma.decompress(data) if path.suffix == ".xz" else data
            (root / f"modules/{i:02}.ko").write_bytes(data)
        (root / "script").write_text(PROLOGUE + script)
        (root / "init").write_text(init)
        (root / "init").chmod(0o755)
        _run("sh", "-c", "find . | cpio -o -H newc >../initramfs.cpio", cwd=root)
        return folder / "initramfs.cpio"

    def command(self, initramfs: Path, *devices: str, arguments: str = "") -> list[str]:
        arguments += " console=ttyS0 quiet panic=-1 mitigations=off"
        arguments += " norandmaps"  # programs start sooner where their libraries do not move
        return [
            *(QEMU, "-accel", "tcg", "-m", "2048"),
            *("-cpu", "Nehalem"),  # the least that NumPy's wheels run on
            *("-nographic", "-no-reboot", "-nic", "none", *devices),
            *("-kernel", str(self.tree / f"boot/vmlinuz-{self.release}")),
            *("-initrd", str(initramfs), "-append", arguments),
        ]

    def _private_apt(self) -> list[str]:
        """Options for an apt of our own, so that any Debian or Ubuntu finds the same kernels."""
        state = self._cache / "apt"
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
        _run("apt-get", *options, "update")
        return options


def _run(*command: object, **options: Any) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        why = " ".join(done.stderr.split())[-2000:]
        raise UserError(f"cannot prepare a guest's kernel: {command[0]}: {why}")
    return str(done.stdout)
