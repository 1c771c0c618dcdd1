"""The library that `mlcc run --rdma` loads into a job."""

from collections.abc import Mapping
from pathlib import Path

from mlcc.model import UserError


def following_rdma(environment: Mapping[str, str]) -> dict[str, str]:
    """A second copy, as where Slurm or Kubernetes loads one already, does no harm."""
    path = str(Path(__file__).with_name("_verbs.abi3.so"))
    if " " in path or ":" in path:
        raise UserError(f"LD_PRELOAD cannot name {path}; install MLCC where no space or colon is")
    return {**environment, "LD_PRELOAD": f"{path} {environment.get('LD_PRELOAD', '')}".strip()}
