"""Watches for what keeps flows from the agent's control, and tells the switch and Prometheus."""

import asyncio
import logging
import time
from collections.abc import Callable

from ccp_agent.control.switch_client import SwitchClient
from ccp_agent.native import Transport
from ccp_agent.runtime import Runtime
from mlcc.rpc import Metric

CHECK_S = 0.5
RECENT_S = 10.0
"""A counter's rise is shown for long enough for an operator to see it."""

COUNTERS = {
    "lost_messages": "the datapath's report buffer was full",
    "buffer_overruns": "the datapath's report buffer was full",
    "refused_flows": "the datapath had no room for a flow",
    "faults": "a datapath program overflowed, underflowed or divided by zero",
    "failed_marks": "the kernel would not set a socket's class",
    "failed_flows": "the algorithm failed on a flow",
}

log = logging.getLogger(__name__)


class Health:
    def __init__(
        self,
        transport: Transport,
        runtime: Runtime,
        client: SwitchClient,
        problem: Callable[[], str],
        unheard: Callable[[], list[str]] = list,
    ) -> None:
        """`problem` gives one that lasts, if any, and `unheard` the hosts whose claims are lost."""
        self._transport = transport
        self._problem, self._unheard = problem, unheard
        self._runtime = runtime
        self._client = client

    async def serve(self) -> None:
        before, trouble, lately, until = self._counters(), "", "", 0.0
        while True:
            await asyncio.sleep(CHECK_S)
            counters = self._counters()
            for name in counters:
                if counters[name] > before[name]:
                    lately, until = COUNTERS[name], time.monotonic() + RECENT_S
            before, previous = counters, trouble
            trouble = lately if time.monotonic() < until else self._problem()
            if trouble and trouble != previous:
                log.warning("%s", trouble)
            self._client.set_health(trouble, self._unheard())

    def measure(self) -> list[Metric]:
        return [
            Metric("mlcc_agent_connected", "A switch answers", [({}, self._client.connected)]),
            Metric("mlcc_agent_flows", "Open on the datapath", [({}, self._runtime.flow_count)]),
            *(
                Metric(f"mlcc_agent_{name}_total", f"Times that {COUNTERS[name]}", [({}, count)])
                for name, count in self._counters().items()
            ),
        ]

    def _counters(self) -> dict[str, int]:
        return {**self._transport.counters(), "failed_flows": self._runtime.failures}
