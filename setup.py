"""What pyproject.toml cannot say: the package mapping, the gRPC stubs and the native module."""

from pathlib import Path

from grpc_tools import protoc
from setuptools import Extension, find_packages, setup
from setuptools_rust import RustExtension

OUTPUTS = ["--python_out=.", "--pyi_out=.", "--grpc_python_out=."]
if protoc.main(["protoc", "-Imlcc/rpc/generated=proto", *OUTPUTS, "proto/switch.proto"]):
    raise SystemExit("protoc failed on proto/switch.proto")

VERBS = sorted(map(str, Path("mlcc/shim/verbs").glob("*.[ch]")))

# No module, but built as one so that it is installed with the rest. It is loaded into programs of
# any image. So it is linked against no C library, and thus names no file and no symbol version: it
# takes its functions from the program's own glibc or musl.
LIBRARY = Extension(
    "mlcc.shim._verbs",
    [path for path in VERBS if path.endswith(".c")],
    include_dirs=["kernel"],
    depends=[*VERBS, *map(str, Path("kernel/ccp").glob("*.h")), "setup.py"],
    undef_macros=["_FORTIFY_SOURCE"],  # musl lacks the functions that it calls
    extra_compile_args=["-O2", "-fvisibility=hidden"],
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
    ext_modules=[LIBRARY],
    rust_extensions=[
        RustExtension("ccp_agent.native._binding", "ccp_agent/native/Cargo.toml", debug=False)
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
