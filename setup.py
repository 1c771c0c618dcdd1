"""What pyproject.toml cannot say: the package mapping, the gRPC stubs and the native module."""

from pathlib import Path

from grpc_tools import protoc
from setuptools import Extension, find_packages, setup
from setuptools_rust import RustExtension

OUTPUTS = ["--python_out=.", "--pyi_out=.", "--grpc_python_out=."]
if protoc.main(["protoc", "-Imlcc/rpc/generated=proto", *OUTPUTS, "proto/switch.proto"]):
    raise SystemExit("protoc failed on proto/switch.proto")

setup(
    packages=[
        *find_packages(include=["ccp_agent*", "mlcc*", "switch_emulator*"]),
        *(f"mlcc_{name}" for name in find_packages(include=["baselines*", "workloads*"])),
    ],
    # These folders' names are too generic to install.
    package_dir={"mlcc_baselines": "baselines", "mlcc_workloads": "workloads"},
    include_package_data=False,
    package_data={"": ["*.css", "*.html", "*.js", "*.json", "*.pyi", "*.toml", "py.typed"]},
    # No modules, but built as such so that they are installed with the rest.
    ext_modules=[
        Extension("mlcc.shim._connect", ["mlcc/shim/connect.c"], py_limited_api=True),
        Extension(
            "mlcc.shim._verbs",
            sorted(map(str, Path("mlcc/shim/verbs").glob("*.c"))),
            depends=sorted(map(str, Path("mlcc/shim/verbs").glob("*.h"))),
            extra_compile_args=["-O2", "-fvisibility=hidden"],
            py_limited_api=True,
        ),
    ],
    rust_extensions=[
        RustExtension("ccp_agent.native._binding", "ccp_agent/native/Cargo.toml", debug=False)
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
