"""What pyproject.toml cannot say: the package mapping, the gRPC stubs and the native module."""

from grpc_tools import protoc
from setuptools import find_packages, setup
from setuptools_rust import RustExtension

OUTPUTS = ["--python_out=.", "--pyi_out=.", "--grpc_python_out=."]
if protoc.main(["protoc", "-Imlcc/_proto=proto", *OUTPUTS, "proto/switch.proto"]):
    raise SystemExit("protoc failed on proto/switch.proto")

setup(
    packages=[
        *find_packages(include=["ccp_agent*", "mlcc*", "switch_emulator*"]),
        "mlcc_baselines",
        "mlcc_baselines.deepcc",
        "mlcc_workloads",
        "mlcc_workloads._training",
        "mlcc_workloads.scenarios",
        "mlcc_workloads.schemes",
    ],
    # These folders' names are too generic to install.
    package_dir={"mlcc_baselines": "baselines", "mlcc_workloads": "workloads"},
    include_package_data=False,
    package_data={"": ["*.json", "*.pyi", "*.toml", "py.typed"]},
    rust_extensions=[
        RustExtension("ccp_agent._native", "ccp_agent/native/Cargo.toml", debug=False)
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
