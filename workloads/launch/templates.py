"""The workload templates, and the frameworks that they need."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from mlcc.model import UserError, suggest

MXNET_PYTHON = Path(sys.prefix) / "mxnet" / "bin" / "python"
"""MXNet needs an older NumPy than MLCC does, so it has an environment of its own."""


class Template(NamedTuple):
    name: str
    about: str
    script: str
    """A module of `mlcc_workloads.training`."""
    framework: Literal["torch", "horovod", "byteps", "mxnet"] = "torch"
    pattern: Literal["ring", "ps", "all-to-all", "pipeline"] = "ring"
    periodic: bool = True
    layered: bool = False
    """It has a model of its own, and waits at each of its layers."""
    packages: tuple[str, ...] = ()
    """That it needs beside its framework."""

    @property
    def has_server(self) -> bool:
        return self.pattern == "ps"


TEMPLATES = {
    template.name: template
    for template in [
        Template("ddp", "PyTorch's DistributedDataParallel", "ddp"),
        Template("fsdp", "PyTorch's FSDP2, which gathers each layer in turn", "fsdp", layered=True),
        Template("moe", "A mixture of experts", "moe", pattern="all-to-all", layered=True),
        Template(
            "pipeline", "PyTorch's 1F1B pipeline", "pipeline", pattern="pipeline", layered=True
        ),
        Template(
            "trainer",
            "Hugging Face's Trainer",
            "trainer",
            layered=True,
            packages=("transformers", "accelerate"),
        ),
        Template(
            "zero3",
            "DeepSpeed's ZeRO-3",
            "zero3",
            layered=True,
            packages=("transformers", "deepspeed"),
        ),
        Template("horovod", "Horovod's all-reduce", "horovod_job", "horovod"),
        Template("byteps", "BytePS's parameter server", "byteps_job", "byteps", pattern="ps"),
        Template("mxnet", "MXNet's dist_sync", "mxnet_job", "mxnet", pattern="ps"),
        Template("aggregated", "DDP that updates each bucket once it is reduced", "ddp"),
        Template(
            "aggregated-ps", "Bundled updates on a server or its workers", "served", pattern="ps"
        ),
        Template("marina", "MARINA or DIANA, with compressed rounds", "marina", periodic=False),
        Template(
            "marina-experiment",
            "Those methods side by side, by the bytes that they send",
            "experiment",
            periodic=False,
        ),
        Template(
            "speculative",
            "An asynchronous server whose workers abandon stale steps",
            "speculative",
            pattern="ps",
            periodic=False,
        ),
    ]
}


def find_template(text: object) -> Template:
    if (name := str(text).strip().lower()) not in TEMPLATES:
        raise ValueError(f"unknown template {text!r}; {suggest(name, TEMPLATES)}")
    return TEMPLATES[name]


def install_command(package: str) -> str | None:
    """None if it is installed."""
    python = shlex.quote(sys.executable)
    if package == "mxnet":
        folder, own = (shlex.quote(str(p)) for p in (MXNET_PYTHON.parents[1], MXNET_PYTHON))
        command = f"{python} -m venv {folder} && {own} -m pip install mxnet==1.9.1 'numpy<1.24'"
        return None if any(MXNET_PYTHON.parents[1].glob("lib/*/site-packages/mxnet")) else command
    if find_spec(package):
        return None
    if package in ("horovod", "byteps"):
        return (
            f"scripts/install-framework {package} (in MLCC's source, for a machine with no GPU), "
            f"or {python} -m pip install --no-build-isolation {package}"
        )
    return f"{python} -m pip install {package}"


def check_installed(template: Template, model: str) -> None:
    packages = ["mxnet"] if template.framework == "mxnet" else ["torch", template.framework]
    packages += {"small": [], "logistic": [], "gpt2": ["transformers"]}.get(model, ["torchvision"])
    for package in (*packages, *template.packages):
        if command := install_command(package):
            raise UserError(f"template {template.name} needs {package}; install it with {command}")
