"""Checks what agents send. A ValueError names the field that is wrong."""

from mlcc._demand import Demand, Progress, Transfer
from mlcc._job import MAX_NAME_LENGTH, MAX_WEIGHT, MIN_WEIGHT
from mlcc._proto import switch_pb2

MAX_TRANSFERS = 65536
MAX_ADDRESSES = 4096
MAX_RATE = 2.0**40
"""8.8 Tbit/s, the most that the datapath paces."""
MAX_PERIOD_S = 1e9


def check_hello(hello: switch_pb2.Hello) -> None:
    _check("the length of hello.host", len(hello.host), 1, MAX_NAME_LENGTH)
    _check("the number of hello.addresses", len(hello.addresses), 0, MAX_ADDRESSES)
    if hello.link_rate:
        _check("hello.link_rate", hello.link_rate, 1, MAX_RATE)


def read_demand(demand: switch_pb2.Demand, src: str, dst: str) -> Demand:
    _check("the length of job", len(demand.job), 1, MAX_NAME_LENGTH)
    _check("the length of destination", len(demand.destination), 1, MAX_NAME_LENGTH)
    _check("weight", weight := demand.weight or 1.0, MIN_WEIGHT, MAX_WEIGHT)
    _check("rate", demand.rate, 0, MAX_RATE)
    _check("period", demand.period, 0, MAX_PERIOD_S)
    _check("gap", demand.gap, 0, MAX_PERIOD_S)
    rate = demand.rate if demand.rate >= 1 else 0.0
    progress = Progress(demand.active, demand.sent, rate, demand.volume, demand.period, demand.gap)
    return Demand(Transfer(demand.job, src, dst, demand.id), progress, weight, demand.sockets)


def _check(what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise ValueError(f"{what} is {value:g}; it must be from {least:g} to {most:g}")
