"""What pyproject.toml cannot say: the package mapping, the gRPC stubs and the native module."""

from collections.abc import Iterable
from pathlib import Path

from grpc_tools import protoc
from setuptools import Extension, find_packages, setup
from setuptools_rust import RustExtension

OUTPUTS = ["--python_out=.", "--pyi_out=.", "--grpc_python_out=."]
if protoc.main(["protoc", "-Imlcc/rpc/generated=proto", *OUTPUTS, "proto/switch.proto"]):
    raise SystemExit("protoc failed on proto/switch.proto")

SHIM = Path("mlcc/shim")


def preloaded(name: str, files: Iterable[Path], *flags: str) -> Extension:
    """No module, but built as one so that it is installed with the rest.

    It is loaded into programs of any image. So it is linked against no C library, and thus names no
    file and no symbol version: it takes its functions from the program's own glibc or musl.
    """
    paths = sorted(map(str, files))
    return Extension(
        f"mlcc.shim._{name}",
        [path for path in paths if path.endswith(".c")],
        depends=[*paths, "setup.py"],
        undef_macros=["_FORTIFY_SOURCE"],  # musl lacks the functions that it calls
        extra_compile_args=["-O2", *flags],
        extra_link_args=["-nodefaultlibs", "-lgcc"],
        py_limited_api=True,
    )


setup(
    packages=[
        *find_packages(include=["ccp_agent*", "mlcc*", "switch_emulator*"]),
        *(f"mlcc_{name}" for name in find_packages(include=["baselines*", "workloads*"])),
    ],
    # These folders' names are too generic to install.
    package_dir={"mlcc_baselines": "baselines", "mlcc_workloads": "workloads"},
    include_package_data=False,
    package_data={"": ["*.css", "*.html", "*.js", "*.json", "*.pyi", "*.toml", "py.typed"]},
    ext_modules=[
        preloaded("connect", [SHIM / "connect.c"]),
        preloaded("verbs", SHIM.glob("verbs/*.[ch]"), "-fvisibility=hidden"),
    ],
    rust_extensions=[
        RustExtension("ccp_agent.native._binding", "ccp_agent/native/Cargo.toml", debug=False)
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
