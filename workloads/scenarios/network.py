"""The `[network]` table of a scenario."""

from typing import Self

from pydantic import Field, model_validator

from mlcc.model import Topology
from mlcc.schema import KeyProblem, Rate, Size, Table

MAX_QUEUES = 8
"""As many as Ethernet has priorities."""

MAX_PATHS, MAX_NICS = 64, 16


def nic_name(number: int) -> str:
    """As links have it. NICs are counted from 0, and the first has no name."""
    return f"eth{number}" if number else ""


class Network(Table):
    hosts: int = Field(ge=2, le=100_000)
    link: Rate
    racks: int = Field(default=1, ge=1)
    uplink: Rate | None = None
    buffer: Size | None = None
    """Of each switch port."""
    loss: float = Field(default=0.0, ge=0, le=0.5)
    queues: int = Field(default=1, ge=1, le=MAX_QUEUES)
    """Of each port, served in strict order of DSCP."""
    paths: int = Field(default=1, ge=1, le=MAX_PATHS)
    """Each rack has this many uplinks, each of `uplink`, to as many spines."""
    hash_seed: int = Field(default=1, ge=1, lt=2**31)
    """Of the hash by which a rack chooses among them."""
    nics: int = Field(default=1, ge=1, le=MAX_NICS)
    rails: bool = False
    """Each NIC of a rack's hosts has a switch of its own, with its own uplinks."""
    ipv6: bool = False
    """Replayed jobs use it."""
    rdma: bool = False
    """Replayed jobs use it. On the testbed, each host is then a guest with Soft-RoCE."""
    shared_control: bool = False
    """Agents reach the switch over the jobs' links."""

    @model_validator(mode="after")
    def _check_racks(self) -> Self:
        if self.racks > self.hosts:
            raise KeyProblem("racks", problem=f"exceeds the hosts; use at most {self.hosts}")
        if self.racks > 1 and self.uplink is None:
            raise KeyProblem("uplink", problem='is missing; racks need one, like "1Gbit"')
        if self.racks == 1 and self.uplink is not None:
            raise KeyProblem("uplink", problem="has no racks to join; add racks = 2 or remove it")
        for key in ("paths", "rails"):
            if self.racks == 1 and getattr(self, key) != Network.model_fields[key].default:
                raise KeyProblem(key, problem="are of racks' uplinks; add racks = 2 or remove it")
        if self.rails and self.nics == 1:
            raise KeyProblem("rails", problem="need several NICs; add nics = 2 or remove it")
        for key in ("buffer", "queues", "nics", "ipv6", "shared_control") if self.rdma else ():
            if getattr(self, key) != Network.model_fields[key].default:
                raise KeyProblem(key, problem="does not go with rdma; remove one of them")
        return self

    @property
    def host_names(self) -> list[str]:
        return [f"h{number}" for number in range(1, self.hosts + 1)]

    @property
    def classes(self) -> tuple[int, ...]:
        """The DSCP of each queue, the first served first. Unmarked traffic shares the last."""
        return tuple(range(8 * (self.queues - 1), -1, -8)) if self.queues > 1 else ()

    def hosts_by_rack(self) -> dict[str, list[str]]:
        racks: dict[str, list[str]] = {}
        for i, host in enumerate(self.host_names):
            racks.setdefault(f"r{i * self.racks // self.hosts + 1}", []).append(host)
        return racks

    def topology(self) -> Topology:
        topology = Topology(classes=self.classes)
        nics = [nic_name(number) for number in range(1, self.nics)]
        for rack, hosts in self.hosts_by_rack().items():
            if self.uplink is not None:
                topology.add_rack(rack, self.uplink, None, self.paths, nics if self.rails else ())
            for host in hosts:
                topology.add_host(host, self.link, rack)
                for nic in nics:
                    topology.add_nic(host, nic, self.link)
        return topology
