"""The library that `mlcc run --choose-paths` loads into a job."""

from collections.abc import Mapping
from pathlib import Path

from mlcc.model import UserError

_CONNECT = str(Path(__file__).with_name("_connect.abi3.so"))


def choosing_paths(environment: Mapping[str, str]) -> dict[str, str]:
    if " " in _CONNECT or ":" in _CONNECT:
        raise UserError(
            f"LD_PRELOAD cannot name {_CONNECT}; install MLCC where no space or colon is"
        )
    return {**environment, "LD_PRELOAD": f"{_CONNECT} {environment.get('LD_PRELOAD', '')}".strip()}
