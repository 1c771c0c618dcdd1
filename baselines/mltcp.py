"""MLTCP (Rajasekaran et al., arXiv 2402.09589), on Reno.

    each ACK:  cwnd += (slope * fraction + intercept) * mss * acked / cwnd

`fraction` is how much of this iteration's bytes the flow has sent. So the job that is ahead gets
further ahead, and bursts slide apart, as long as losses make the window matter.

A gap in the ACKs ends an iteration if it is at least 3/4 as long as those that ended the last few.
An iteration is taken to have as many bytes as the one before.
"""

import argparse
from collections.abc import Sequence

from ccp_agent import Algorithm, Datapath, FlowInfo
from mlcc_baselines._window import WindowAlgorithm

SLOPE, INTERCEPT = 6.0, 1.0
"""The best of a sweep on the testbed. The paper has 1.75 and 0.25."""

MAX_GAIN = 100


class Mltcp(WindowAlgorithm):
    # The gains are in 1/1024. No gap under 20 ms ends an iteration.
    defs = "(slope 0) (intercept 0) (sent 0) (total 0) (gap_us 0) (longest_us 0)"
    events = """
        (when true
            (:= longest_us (max longest_us Micros)))
        # Boundaries are being missed, as after one long pause.
        (when (&& (> total 0) (> sent (* total 2)))
            (:= gap_us longest_us)
            (:= longest_us Micros)
            (:= total sent))
        (when (> Micros (max (/ (* gap_us 3) 4) 20000))
            (:= gap_us (ewma 5 longest_us))
            (:= longest_us 0)
            (:= total sent)
            (:= sent 0))
        (when true
            (:= Micros 0)
            (:= sent (+ sent Ack.bytes_acked)))

        (when (== phase {AVOID})
            (:= gain (+ (/ (* slope sent) (max (max total sent) 1)) intercept))
            (:= w (+ w (/ (* (* (* mss Ack.bytes_acked) gain) 1024) w))))
        (when (== phase {CUT})
            (:= threshold (/ w 2)))
    """

    def __init__(self, slope: float = SLOPE, intercept: float = INTERCEPT) -> None:
        self._gains = {"slope": slope * 1024, "intercept": intercept * 1024}

    def new_flow(self, datapath: Datapath, datapath_info: FlowInfo) -> None:
        self.start(datapath, datapath_info, **self._gains)


def make(flags: Sequence[str], link_rate: float) -> Algorithm:
    parser = argparse.ArgumentParser(prog="mltcp")
    parser.add_argument("--slope", type=float, default=SLOPE)
    parser.add_argument("--intercept", type=float, default=INTERCEPT)
    args = parser.parse_args(flags)
    if not (0 <= args.slope <= MAX_GAIN and 0 < args.intercept <= MAX_GAIN):
        parser.error(f"the slope must be from 0 to {MAX_GAIN}, and the intercept also above 0")
    return Mltcp(args.slope, args.intercept)
