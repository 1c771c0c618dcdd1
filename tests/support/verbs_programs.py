"""Builds the C programs in verbs/."""

import fcntl
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from guests import ROOT, sh

from ccp_agent.rdma import page, server
from mlcc.shim import following_rdma

SOURCES = Path(__file__).with_name("verbs")
SHIM = ROOT / "mlcc" / "shim" / "verbs"
RANKS = ROOT / "build" / "rdma"
LIBRARY = following_rdma({})["LD_PRELOAD"]
KNOWN = "IBVERBS_1.1"


def build_ordering(folder):
    own = [path for path in SHIM.glob("*.c") if path.stem not in ("agent", "page", "symbols")]
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    sources = [SOURCES / "ordering.c", SOURCES / "model.c", *own]
    sh(
        "clang",
        "-g",
        "-O1",
        *checks,
        f"-I{SHIM}",
        f"-I{ROOT}/kernel",
        "-o",
        folder / "ordering",
        *sources,
    )
    return folder / "ordering"


def build_posting(folder, manner="links", version=KNOWN, cc=("cc",)):
    """It links the model, opens it, or loads a plugin that links it. Returns the command."""
    (script := folder / "versions").write_text(
        f"{version} {{ global: ibv*; model*; }}; MLX5_1.3 {{ global: mlx5*; }};"
    )
    model, program = folder / "libibverbs.so.1", folder / manner
    options = f"-Wl,-soname,{model.name},--version-script={script}"
    sh(*cc, "-O2", "-shared", "-fPIC", options, "-o", model, SOURCES / "model.c")
    flags = {
        "links": [model],
        "opens": [f'-DOPENS="{version}"'],
        "plugin": ["-shared", "-fPIC", model],
    }
    sh(*cc, "-O2", f"-Wl,-rpath,{folder}", "-o", program, SOURCES / "posting.c", *flags[manner])
    if manner == "plugin":
        host = "#include <dlfcn.h>\nint main(int n, char **words) { return ((int (*)(int, char **))"
        host += f'dlsym(dlopen("{program}", RTLD_NOW), "main"))(n, words); }}'
        sh(*cc, "-xc", "-o", program := folder / "host", "-", input=host)
    return program


@contextmanager
def posting(program, *arguments, preload=LIBRARY, socket="/nonexistent"):
    environment = os.environ | {"LD_PRELOAD": preload, "MLCC_RDMA_SOCKET": str(socket)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([program, *map(str, arguments)], env=environment, **pipes) as child:
        try:
            yield child
        except BaseException:
            child.kill()
            raise
    assert child.returncode == 0


def page_memory(
    size=page.SIZE, seals=fcntl.F_SEAL_SHRINK, version=page.VERSION, name=server.PAGE_NAME
):
    fd = os.memfd_create(name, os.MFD_ALLOW_SEALING)
    os.write(fd, version.to_bytes(8, "little"))
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
    return fd


def said(child):
    return json.loads(child.stdout.readline())


def post_once(child):
    print(file=child.stdin)
    return said(child)


def build_ranks():
    """For the guests, which see the checkout."""
    RANKS.mkdir(parents=True, exist_ok=True)
    for name, compiler in (("like_nccl", "cc"), ("allreduce", "mpicc.openmpi")):
        sh(compiler, "-O2", "-o", RANKS / name, SOURCES / f"{name}.c")
