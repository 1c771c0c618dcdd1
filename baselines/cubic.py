"""CUBIC (RFC 9438), without HyStart.

    W(t) = C (t - K)^3 + w_max     C = 0.4 segments, t in seconds of congestion avoidance
    each ACK:  cwnd += (W(t + rtt) - cwnd) * acked / cwnd,  or follow Reno where Reno is ahead
    on loss:   cwnd *= 0.7

The datapath reports each cut, and Python answers with the cube root K. Until the answer for that
cut has come, the window follows Reno.
"""

from collections.abc import Sequence

from ccp_agent import Algorithm, Datapath, FlowInfo, Report
from mlcc_baselines._window import SCALE, WindowAlgorithm, no_flags

C = 0.4


class Cubic(WindowAlgorithm):
    reports = "(epoch 0) (w_max 0) (w_start 0)"
    defs = "(k_ms 0) (k_epoch 0) (t_us 0) (w_reno 0) (w_prior 0) (alpha 9) (curve 0)"
    events = """
        # Fast convergence: a flow that is losing ground makes room sooner.
        (when (== phase {CUT})
            (:= w_prior w)
            (:= curve w)
            (:= curve (if (< w Report.w_max) (/ (* w 17) 20)))
            (:= Report.w_max curve)
            (:= threshold (/ (* w 7) 10))
            (:= w_reno 0))
        # After a timeout, the curve starts flat from wherever slow start ends.
        (when (&& (> w 0) Flow.was_timeout)
            (:= Report.w_max 0)
            (:= w_reno 0))

        # An epoch of congestion avoidance begins.
        (when (&& (== phase {AVOID}) (== w_reno 0))
            (:= w_reno w)
            (:= alpha 9)
            (:= t_us 0)
            (:= Micros 0)
            (:= Report.w_max (max Report.w_max w))
            (:= Report.w_start w)
            (:= Report.epoch (+ Report.epoch 1))
            (report))
        # Time in which the window was not in use does not count. `alpha` is in 17ths.
        (when (== phase {AVOID})
            (:= t_us (+ t_us (min Micros (* 2 Flow.rtt_sample_us))))
            (:= Micros 0)
            (:= alpha (!if (< w_reno w_prior) 17))
            (:= w_reno (+ w_reno (/ (* (* (* mss Ack.bytes_acked) alpha) 61681) w)))
            (:= curve 0))
        # Within 200 s of K, so that the cube times an MSS fits. 1 / C is 2.5e9 ms^3 per segment.
        (when (&& (== phase {AVOID}) (== k_epoch Report.epoch))
            (:= t_ms (/ (+ t_us Flow.rtt_sample_us) 1000))
            (:= d (min (- (max t_ms k_ms) (min t_ms k_ms)) 200000))
            (:= d (/ (* (/ (* (* d d) d) 1000) mss) 2441))
            (:= curve (- Report.w_max (min d Report.w_max)))
            (:= curve (if (> t_ms k_ms) (+ Report.w_max d))))
        (when (&& (== phase {AVOID}) (< curve w_reno))
            (:= w (max w w_reno)))
        (when (&& (== phase {AVOID}) (> curve (max w w_reno)))
            (:= w (+ w (/ (* (min (- curve w) (/ w 2)) Ack.bytes_acked) (/ w 1024)))))
    """

    def new_flow(self, datapath: Datapath, datapath_info: FlowInfo) -> "_Flow":
        self.start(datapath, datapath_info)
        return _Flow(datapath, datapath_info.mss)


class _Flow:
    def __init__(self, datapath: Datapath, mss: int) -> None:
        self._datapath = datapath
        self._mss = mss

    def on_report(self, r: Report) -> None:
        k_s = ((r.w_max - r.w_start) / SCALE / self._mss / C) ** (1 / 3)
        self._datapath.update_fields([("k_ms", round(k_s * 1000)), ("k_epoch", r.epoch)])


def make(flags: Sequence[str], link_rate: float) -> Algorithm:
    no_flags("ccp-cubic", flags)
    return Cubic()
