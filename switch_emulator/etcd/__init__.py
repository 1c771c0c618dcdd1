"""Several switches that divide a cluster, and take over from each other, through etcd."""

from switch_emulator.etcd.client import Etcd, EtcdError, Login, parse_endpoints
from switch_emulator.etcd.member import Member

__all__ = ["Etcd", "EtcdError", "Login", "Member", "parse_endpoints"]
