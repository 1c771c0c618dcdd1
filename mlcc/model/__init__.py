"""What every part agrees on: jobs and their phases, plans, the topology, units and errors.

It uses only the standard library, since training scripts import it through `mlcc.hooks`.
"""

from mlcc.model.demand import Carrier, Demand, JobReport, Progress, Transfer
from mlcc.model.errors import UserError, suggest
from mlcc.model.hook_message import ADDRESS, MAGIC, MESSAGE
from mlcc.model.hostlists import format_hostlist, parse_hostlist
from mlcc.model.job import (
    IGNORE_VARIABLE,
    JOB_LABELS,
    MAX_NAME_LENGTH,
    MAX_WEIGHT,
    MIN_WEIGHT,
    NAME_VARIABLE,
    POD_USER,
    WEIGHT_VARIABLE,
    Job,
    parse_name,
    parse_weight,
)
from mlcc.model.phases import MAX_BURSTS, SPREAD, Phases
from mlcc.model.plan import MIN_GRANTED_BURST_S, Grant, Plan, Rule, Steering, lossless_class
from mlcc.model.spans import MAX_SPANS, Span
from mlcc.model.text import printable
from mlcc.model.topology import (
    EVERYONE,
    FRAMING,
    HEADERS,
    MAX_CLASSES,
    MAX_DSCP,
    MAX_PATHS,
    MAX_PEERS,
    PAYLOAD,
    Link,
    Topology,
    connected,
    islands,
    nic_link,
)
from mlcc.model.units import (
    format_rate,
    format_size,
    parse_count,
    parse_duration,
    parse_rate,
    parse_size,
)
from mlcc.model.unsteered import LISTED_SHARE, Cause, explain

__all__ = [
    "ADDRESS",
    "EVERYONE",
    "FRAMING",
    "HEADERS",
    "IGNORE_VARIABLE",
    "JOB_LABELS",
    "LISTED_SHARE",
    "MAGIC",
    "MAX_BURSTS",
    "MAX_CLASSES",
    "MAX_DSCP",
    "MAX_NAME_LENGTH",
    "MAX_PATHS",
    "MAX_PEERS",
    "MAX_SPANS",
    "MAX_WEIGHT",
    "MESSAGE",
    "MIN_GRANTED_BURST_S",
    "MIN_WEIGHT",
    "NAME_VARIABLE",
    "PAYLOAD",
    "POD_USER",
    "SPREAD",
    "WEIGHT_VARIABLE",
    "Carrier",
    "Cause",
    "Demand",
    "Grant",
    "Job",
    "JobReport",
    "Link",
    "Phases",
    "Plan",
    "Progress",
    "Rule",
    "Span",
    "Steering",
    "Topology",
    "Transfer",
    "UserError",
    "connected",
    "explain",
    "format_hostlist",
    "format_rate",
    "format_size",
    "islands",
    "lossless_class",
    "nic_link",
    "parse_count",
    "parse_duration",
    "parse_hostlist",
    "parse_name",
    "parse_rate",
    "parse_size",
    "parse_weight",
    "printable",
    "suggest",
]
