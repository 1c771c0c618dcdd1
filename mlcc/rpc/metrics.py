"""Serves a daemon's Prometheus metrics. They are worked out when asked for, on its event loop."""

import argparse
import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from mlcc.config import argument, parse_address
from mlcc.model import UserError
from mlcc.rpc.protocol import split_address

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric as Family

SCRAPE_S = 10.0

log = logging.getLogger(__name__)


class Metric(NamedTuple):
    name: str
    """A counter's ends in _total."""
    help: str
    samples: Iterable[tuple[dict[str, str], float]]


def add_metrics_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics",
        type=argument(parse_address),
        metavar="HOST:PORT",
        help="serve Prometheus metrics there, to anyone who can reach it",
    )


@contextmanager
def serve_metrics(
    address: str | None, measure: Callable[[], Coroutine[Any, Any, list[Metric]]]
) -> Iterator[None]:
    if address is None:
        yield
        return
    import prometheus_client as prometheus  # slow to import, and optional
    from prometheus_client.registry import Collector

    loop = asyncio.get_running_loop()

    class Measuring(Collector):
        def collect(self) -> Iterator["Family"]:
            for metric in asyncio.run_coroutine_threadsafe(measure(), loop).result(SCRAPE_S):
                name = metric.name.removesuffix("_total")
                kind = "gauge" if name == metric.name else "counter"
                family = prometheus.Metric(name, metric.help, kind)
                for labels, value in metric.samples:
                    family.add_sample(metric.name, labels, value)
                yield family

    registry = prometheus.CollectorRegistry()
    registry.register(Measuring())
    prometheus.ProcessCollector(registry=registry)
    host, port = split_address(address)
    try:
        server, _ = prometheus.start_http_server(port, host, registry)
    except OSError as error:
        raise UserError(f"cannot serve metrics on {address}: {error.strerror}") from None
    log.info("metrics are on %s:%d", address.rpartition(":")[0], server.server_port)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
