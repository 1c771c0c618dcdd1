"""The switch: one scheduler for the cluster, behind a gRPC service."""
