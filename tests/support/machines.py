"""Makes a testbed's node look like a machine of its own, for daemons that expect one.

It gets its own name, /etc, /run and /var, the programs of scripts/fetch-cluster, and cgroups whose
roots are children of this process's. Sysctls that reach beyond a namespace are covered by files.
"""

import os
import shlex
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rig import eventually

from mlcc_lab.testbed import CORE

ROOT = Path(__file__).resolve().parents[2]
TREE = ROOT / "build" / "cluster"
CGROUPS = Path("/sys/fs/cgroup")
CORE_ADDRESS = "10.76.1.1"
PATH = f"{TREE}/kubernetes/bin:{ROOT}/build/bin:/usr/sbin:/usr/bin"
SYSCTLS = "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops"
SYSCTLS += " kernel/keys/root_maxkeys kernel/keys/root_maxbytes"

BOOT = """
mount --make-rprivate /
hostname {name}
mount -t tmpfs own {own}
cd {own}
mkdir -p etc work run/mlcc run/lock sysctls
mount -t overlay usr -o lowerdir={tree}/usr:/usr /usr
mount -t overlay etc -o lowerdir={tree}/etc:/etc,upperdir=etc,workdir=work /etc
{{ cat {hosts}; echo {core} core; }} >/etc/hosts
: >/etc/resolv.conf
for folder in /var/lib /var/log /var/spool /opt /dev/shm; do mount -t tmpfs own $folder; done
for name in {sysctls}; do
    test -e /proc/sys/$name || continue
    cat /proc/sys/$name >sysctls/${{name##*/}}
    mount --bind sysctls/${{name##*/}} /proc/sys/$name
done
mount --bind /run/mlcc run/mlcc
mount --rbind run /run
mount -t tmpfs cgroups /sys/fs/cgroup
for options in {hierarchies}; do
    mkdir /sys/fs/cgroup/${{options#*=}}
    mount -t cgroup -o $options cgroup /sys/fs/cgroup/${{options#*=}}
done
mount --make-rshared /
echo up
exec sleep infinity
"""


class Machine:
    def __init__(self, testbed, name):
        self.name = name
        self.folder = testbed.folder
        self._cgroups = {}
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, options, path = line.split(":", 2)
            if options:
                own = CGROUPS / options.removeprefix("name=") / path[1:]
                self._cgroups[options] = own / testbed.namespace(name)
        assert self._cgroups, "these tests need a machine with version 1 of cgroups"
        self._testbed = testbed

    def __enter__(self):
        for folder in self._cgroups.values():
            folder.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (folder / name).exists():
                    (folder / name).write_text((folder.parent / name).read_text())
        (own := self.folder / f"{self.name}.root").mkdir()
        script = BOOT.format(
            name=self.name,
            own=own,
            tree=shlex.quote(str(TREE)),
            hosts=self.folder / "hosts",
            core=CORE_ADDRESS,
            sysctls=SYSCTLS,
            hierarchies=" ".join(self._cgroups),
        )
        command = ["ip", "netns", "exec", self._testbed.namespace(self.name)]
        command = self._joined(*command, "unshare", "--uts", "--cgroup", "sh", "-ec", script)
        self._init = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        if self._init.stdout.readline() != b"up\n":
            self.__exit__()
            raise AssertionError(f"{self.name} did not come up")
        return self

    def __exit__(self, *_):
        def is_removed():
            folders = [Path(f) for top in self._cgroups.values() for f, _, _ in os.walk(top)]
            for folder in reversed(folders):
                with suppress(OSError):
                    for pid in (folder / "cgroup.procs").read_text().split():
                        os.kill(int(pid), signal.SIGKILL)
                    folder.rmdir()
            return not folders

        eventually(is_removed)
        self._init.communicate()

    def path(self, name):
        """One of its files, as it can be reached from outside."""
        path = Path(f"/proc/{self._init.pid}/root", name.lstrip("/"))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def popen(self, *command, **options):
        enter = ["nsenter", f"--target={self._init.pid}", "-m", "-n", "-u", "-C", f"--wdns={ROOT}"]
        environment = {"PATH": PATH, "HOME": "/var/lib/root", "LANG": "C.UTF-8"}
        options = {"stdin": subprocess.DEVNULL, "env": environment, **options}
        return subprocess.Popen(self._joined(*enter, *command), start_new_session=True, **options)

    def start(self, *command):
        """A daemon. Its log is in the testbed's folder."""
        with (self.folder / f"{self.name}.{Path(command[0]).name}.log").open("a") as log:
            return self.popen(*command, stdout=log, stderr=log)

    def attempt(self, *command, given=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = self.popen(*command, text=True, **pipes)
        return (*child.communicate(given), child.returncode)

    def succeeds(self, *command):
        return self.attempt(*command)[2] == 0

    def run(self, *command, given=""):
        out, errors, code = self.attempt(*command, given=given)
        assert code == 0, f"{command} failed on {self.name}:\n{out[-3000:]}{errors[-3000:]}"
        return out

    def sh(self, script):
        return self.run("sh", "-ec", script)

    def _joined(self, *command):
        joins = [f"echo $$ >{folder}/cgroup.procs" for folder in self._cgroups.values()]
        return ["sh", "-ec", "; ".join([*joins, 'exec "$@"']), "sh", *map(str, command)]


@contextmanager
def machines(testbed):
    """The core and the hosts. A failure prints the ends of their daemons' logs."""
    with ExitStack() as stack:
        try:
            yield [stack.enter_context(Machine(testbed, name)) for name in (CORE, *testbed.hosts)]
        except BaseException:
            for log in sorted(testbed.folder.glob("*.log")):
                print(f"\n{log.name}\n{log.read_text(errors='replace')[-1500:]}")
            raise
