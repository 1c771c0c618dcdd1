"""The preloaded library under a real glibc 2.17, as in CentOS 7, and musl, as in Alpine."""

import socket
import subprocess
import time
from contextlib import closing

import pytest
from guests import sh
from machines import TREE
from verbs_programs import build_posting, post_once, posting, said

from ccp_agent.rdma import server
from mlcc.shim import following_rdma

pytestmark = [pytest.mark.kernel, pytest.mark.cluster]

GLIBC = TREE / "old-glibc" / "x86_64-conda-linux-gnu" / "sysroot"
MUSL = TREE / "usr" / "lib" / "x86_64-linux-musl"
OLD_CC = [
    *(
        "cc",
        f"--sysroot={GLIBC}",
        f"-B{GLIBC}/usr/lib64",
        f"-L{GLIBC}/lib64",
        "-idirafter/usr/include",
    ),
    f"-Wl,--dynamic-linker={GLIBC}/lib64/ld-2.17.so,--disable-new-dtags,-rpath={GLIBC}/lib64",
]
THREADED = [*OLD_CC, "-Wl,--no-as-needed", "-ldl", "-lpthread"]
MUSL_CC = [
    *("cc", "-nostdlib", "-nostdinc", f"-I{TREE}/usr/include/x86_64-linux-musl"),
    *(MUSL / name for name in ("Scrt1.o", "crti.o", "crtn.o")),
    *("-Wl,--no-as-needed", MUSL / "libc.so", f"-Wl,--dynamic-linker={MUSL}/libc.so"),
]


@pytest.mark.parametrize("cc", [OLD_CC, THREADED, MUSL_CC], ids=["2.17", "2.17 and libdl", "musl"])
def test_any_program_runs_with_it(tmp_path, cc):
    sh(*cc, "-o", program := tmp_path / "program", "-xc", "-", input="int main(void) { return 0; }")
    done = subprocess.run([program], env=following_rdma({"LD_BIND_NOW": "1"}), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("manner", ["links", "opens", "plugin"])
def test_rdma_is_followed_under_the_old_glibc(tmp_path, manner):
    program = build_posting(tmp_path, manner, cc=THREADED)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "agent"))
        listener.listen()
        listener.settimeout(20)
        with (
            posting(program, "classic", 100_000, 32, socket=tmp_path / "agent") as job,
            listener.accept()[0] as peer,
            closing(server._open_page(job.pid, peer.recv(99))) as page,
        ):
            peer.send(b"\0")
            assert said(job)["is_wrapped"]
            post_once(job)
            assert page.read_lanes(time.monotonic())[0].posted == 3_200_000


def test_a_program_without_threads_keeps_its_verbs(tmp_path):
    program = build_posting(tmp_path, "opens", cc=[*OLD_CC, "-Wl,--no-as-needed", "-ldl"])
    with posting(program, "classic", 99, 64) as job:
        assert not said(job)["is_wrapped"]
        assert post_once(job)["post_ns"] > 0
