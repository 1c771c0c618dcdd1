"""The result of a bench or a simulation: its figures, its timelines and its file."""

from mlcc_lab.results.files import (
    FORMAT_VERSION,
    WARM_UP,
    JobResult,
    Result,
    Run,
    Summary,
    load_result,
)
from mlcc_lab.results.machine import NOISY, describe_commit, describe_machine, watch_steal
from mlcc_lab.results.repeats import (
    estimate,
    median_run,
    playing_order,
    summaries,
    summarise_repeats,
)
from mlcc_lab.results.summary import (
    ITERATIONS,
    JobTimes,
    Json,
    add_run_arguments,
    deliver,
    parse_algorithms,
    print_table,
    summarise_run,
)
from mlcc_lab.results.timeline import Arrival, timelines

__all__ = [
    "FORMAT_VERSION",
    "ITERATIONS",
    "NOISY",
    "WARM_UP",
    "Arrival",
    "JobResult",
    "JobTimes",
    "Json",
    "Result",
    "Run",
    "Summary",
    "add_run_arguments",
    "deliver",
    "describe_commit",
    "describe_machine",
    "estimate",
    "load_result",
    "median_run",
    "parse_algorithms",
    "playing_order",
    "print_table",
    "summaries",
    "summarise_repeats",
    "summarise_run",
    "timelines",
    "watch_steal",
]
