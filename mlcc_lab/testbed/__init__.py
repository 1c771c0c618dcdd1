"""A cluster made of network namespaces, with real daemons and jobs on it."""

from mlcc_lab.testbed.algorithms import RDMA_CHOICES, Choice, parse_choice, parse_rdma_choice
from mlcc_lab.testbed.cleanup import NAMESPACES
from mlcc_lab.testbed.namespaces import enter
from mlcc_lab.testbed.network import CORE, address6_of, address_of, set_rate
from mlcc_lab.testbed.player import FIRST_PORT, replay
from mlcc_lab.testbed.template_jobs import ENDLESS, on_testbed
from mlcc_lab.testbed.testbed import (
    STANDING,
    SWITCH,
    Testbed,
    check_machine,
    owned_testbed,
    remove_unowned,
)

__all__ = [
    "CORE",
    "ENDLESS",
    "FIRST_PORT",
    "NAMESPACES",
    "RDMA_CHOICES",
    "STANDING",
    "SWITCH",
    "Choice",
    "Testbed",
    "address6_of",
    "address_of",
    "check_machine",
    "enter",
    "on_testbed",
    "owned_testbed",
    "parse_choice",
    "parse_rdma_choice",
    "remove_unowned",
    "replay",
    "set_rate",
]
