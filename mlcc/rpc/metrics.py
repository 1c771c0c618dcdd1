"""Serves a daemon's Prometheus metrics. They are worked out when asked for."""

import argparse
import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from mlcc.config import argument, parse_address
from mlcc.model import printable
from mlcc.rpc.recent import Recent

if TYPE_CHECKING:  # these are slow to import, and few commands need them
    from prometheus_client.metrics_core import Metric as Family

    from mlcc.web import Service

log = logging.getLogger(__name__)


class Metric(NamedTuple):
    name: str
    """A counter's ends in _total."""
    help: str
    samples: Iterable[tuple[dict[str, str], float]]


Measure = Callable[[], Awaitable[list[Metric]]]


def add_metrics_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics",
        type=argument(parse_address),
        metavar="HOST:PORT",
        help="serve Prometheus metrics there, to anyone who can reach it",
    )


@contextmanager
def serve_metrics(address: str | None, measure: Measure) -> Iterator[None]:
    """For a daemon that serves nothing else over HTTP."""
    if address is None:
        yield
        return
    from mlcc.web import serve_http

    with serve_http([metrics_service(address, measure)]) as addresses:
        log.info("metrics are on %s", addresses["metrics"])
        yield


def metrics_service(address: str, measure: Measure) -> "Service":
    import prometheus_client as prometheus
    from aiohttp import web
    from prometheus_client.registry import Collector

    from mlcc.web import Service

    class Measured(Collector):
        def __init__(self, metrics: list[Metric]) -> None:
            self._metrics = metrics

        def collect(self) -> Iterator["Family"]:
            for metric in self._metrics:
                name = metric.name.removesuffix("_total")
                kind = "gauge" if name == metric.name else "counter"
                family = prometheus.Metric(name, metric.help, kind)
                for labels, value in metric.samples:
                    family.add_sample(metric.name, _as_text(labels), value)
                yield family
            yield from prometheus.PROCESS_COLLECTOR.collect()

    async def render() -> bytes:
        return await asyncio.to_thread(prometheus.generate_latest, Measured(await measure()))

    async def scrape(request: web.Request) -> web.Response:
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=await recent.get(), headers={"Content-Type": kind})

    recent = Recent(render)
    return Service("metrics", address, [web.get("/metrics", scrape)], default=scrape)


def _as_text(labels: dict[str, str]) -> dict[str, str]:
    """Backslashes are doubled, so that two names never share a series."""
    return {key: printable(text.replace("\\", "\\\\")) for key, text in labels.items()}
