"""The replayer: an ordinary TCP or RDMA program that sends what a training job would."""

from mlcc_workloads.replay.replayer import REPLAYER, SAMPLE_S, VERBS_REPLAYER, Rank, Step

__all__ = ["REPLAYER", "SAMPLE_S", "VERBS_REPLAYER", "Rank", "Step"]
