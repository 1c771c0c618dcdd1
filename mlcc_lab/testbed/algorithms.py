"""What the testbed can run, as users name it: an algorithm, and after spaces its own flags."""

import shlex
from pathlib import Path
from typing import NamedTuple

from ccp_agent.host import AVAILABLE_CONTROLS
from ccp_agent.runtime import installed_names
from mlcc.model import UserError, suggest
from switch_emulator.policies import NAMES as POLICIES

LIVE_POLICIES = ("mlcc", "slots", "crux")
RDMA_CHOICES = ("plain", "mlcc")
"""The first leaves RDMA jobs to themselves, with no agent and no library."""


class Choice(NamedTuple):
    name: str
    """A live policy, an installed algorithm, one of the kernel's, or a file's absolute path."""
    flags: tuple[str, ...] = ()

    @property
    def needs_switch(self) -> bool:
        return self.name in LIVE_POLICIES

    @property
    def is_in_kernel(self) -> bool:
        return not (
            self.needs_switch or self.name.endswith(".py") or self.name in installed_names()
        )


def parse_choice(text: str) -> Choice:
    try:
        name, *flags = [text] if Path(text).is_file() else shlex.split(text) or [""]
    except (ValueError, OSError) as error:
        raise UserError(f"cannot read the algorithm {text!r}: {error}") from None
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise UserError(f"{name}: no such file")
        return Choice(str(Path(name).resolve()), tuple(flags))
    # The kernel loads a module for Cubic or BBR on demand. Our own names have an underscore.
    kernel = {"cubic", "bbr", *AVAILABLE_CONTROLS.read_text().split()} - {"mlcc"}
    known = [*LIVE_POLICIES, *sorted(n for n in kernel if "_" not in n), *installed_names()]
    choice = Choice(name.lower(), tuple(flags))
    if choice.name in POLICIES and choice.name not in known:
        raise UserError(f"{name!r} runs in mlcc simulate; here, use one of {', '.join(known)}")
    if choice.name not in known:
        raise UserError(f"unknown algorithm {name!r}; {suggest(name, [*known, 'FILE.py'])}")
    if flags and choice.is_in_kernel:
        raise UserError(f"{name} is the kernel's, and takes no flags")
    return choice


def parse_rdma_choice(text: str) -> Choice:
    if text.lower() == RDMA_CHOICES[0]:
        return Choice(RDMA_CHOICES[0])
    if (choice := parse_choice(text)).name not in RDMA_CHOICES:
        raise UserError(f"{choice.name} does not steer RDMA; use {' or '.join(RDMA_CHOICES)}")
    return choice
