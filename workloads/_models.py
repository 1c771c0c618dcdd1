"""The catalogue of models, which is models.toml."""

import re
import tomllib
from functools import cache
from importlib import resources
from typing import Any

from mlcc._errors import suggest


@cache
def catalogue() -> dict[str, dict[str, Any]]:
    """By name: the keys that a model gives a job."""
    return tomllib.loads((resources.files("mlcc_workloads") / "models.toml").read_text())


def find_model(text: object) -> str:
    """The catalogue's name for one written like "ResNet-50"."""
    if (name := re.sub(r"[\s_-]", "", str(text).lower())) not in catalogue():
        raise ValueError(f"unknown model {text!r}; {suggest(name, catalogue())}")
    return name
