"""Several switches that divide a cluster, and take over from each other, through etcd."""

from switch_emulator.cluster.etcd import Etcd, EtcdError, parse_endpoints
from switch_emulator.cluster.member import Member

__all__ = ["Etcd", "EtcdError", "Member", "parse_endpoints"]
