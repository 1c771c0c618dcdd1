"""What the window-based algorithms share: slow start, one cut per window of data, and timeouts.

It all runs in the datapath, since at a data centre's round trips Python would be many windows late.
The window `w` is in 1/1024 bytes, so that the growth from one small ACK does not round to nothing.
An algorithm adds events for when `phase` is CUT, which set `threshold`, and AVOID, which grow `w`.
"""

import argparse
from collections.abc import Mapping, Sequence

from ccp_agent import Algorithm, Datapath, FlowInfo

SCALE = 1024

PROGRAM = """
    (def (Report (volatile cuts 0) {reports}) (mss 1448) (w 0) (threshold 0) (debt 0) {defs})

    # `debt` is what must be acknowledged before the last cut has had its effect.
    (when true
        (:= debt (- debt (min debt Ack.bytes_acked)))
        (:= phase 0)
        (fallthrough))
    # A window of which under half is used has not been tested, and does not grow.
    (when (&& (== debt 0) (< (/ w 2048) (+ Flow.bytes_in_flight Ack.bytes_acked)))
        (:= phase {AVOID}))
    (when (&& (== phase {AVOID}) (|| (== threshold 0) (< w threshold)))
        (:= phase {SLOW_START})
        (:= w (+ w (* Ack.bytes_acked 1024))))
    (when (&& (== debt 0) (|| (> Ack.lost_pkts_sample 0) Flow.was_timeout))
        (:= phase {CUT})
        (:= debt (/ w 1024)))

    {events}

    (when (== phase {CUT})
        (:= threshold (max threshold (* mss 2048)))
        (:= w threshold))
    (when (&& (> w 0) Flow.was_timeout)
        (:= debt 0)
        (:= w (* mss 1024)))
    (when true
        (:= Cwnd (/ w 1024)))
"""

PHASES = {"SLOW_START": 1, "AVOID": 2, "CUT": 3}


class WindowAlgorithm(Algorithm):
    reports = defs = events = ""

    def datapath_programs(self) -> Mapping[str, str]:
        parts = {"reports": self.reports, "defs": self.defs, "events": self.events.format(**PHASES)}
        return {"window": PROGRAM.format(**parts, **PHASES)}

    def start(self, datapath: Datapath, info: FlowInfo, **fields: float) -> None:
        own = {"mss": info.mss, "w": info.init_cwnd * SCALE, "Cwnd": info.init_cwnd}
        datapath.set_program("window", (own | fields).items())


def no_flags(name: str, flags: Sequence[str]) -> None:
    argparse.ArgumentParser(prog=name).parse_args(flags)
