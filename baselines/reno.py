"""Reno (RFC 5681), counting bytes.

each ACK:  cwnd += mss * acked / cwnd
on loss:   cwnd /= 2
"""

from collections.abc import Sequence

from ccp_agent import Algorithm, Datapath, FlowInfo
from mlcc_baselines._window import WindowAlgorithm, no_flags


class Reno(WindowAlgorithm):
    events = """
        (when (== phase {AVOID})
            (:= w (+ w (/ (* (* mss Ack.bytes_acked) 1048576) w))))
        (when (== phase {CUT})
            (:= threshold (/ w 2)))
    """

    def new_flow(self, datapath: Datapath, datapath_info: FlowInfo) -> None:
        self.start(datapath, datapath_info)


def make(flags: Sequence[str], link_rate: float) -> Algorithm:
    no_flags("ccp-reno", flags)
    return Reno()
