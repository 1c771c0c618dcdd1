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


def fold_name(text: object) -> str:
    """Our name for a model written like "ResNet-50"."""
    return re.sub(r"[\s_-]", "", str(text).lower())


def find_model(text: object) -> str:
    if (name := fold_name(text)) not in catalogue():
        raise ValueError(f"unknown model {text!r}; {suggest(name, catalogue())}")
    return name
