"""The scheduling policies, one to a file. `registry.py` names them."""

from switch_emulator.policies.cassini import least_overlap
from switch_emulator.policies.fair import Fair
from switch_emulator.policies.registry import NAMES, add_policy_arguments, make_policy

__all__ = ["NAMES", "Fair", "add_policy_arguments", "least_overlap", "make_policy"]
