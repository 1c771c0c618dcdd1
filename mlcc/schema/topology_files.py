"""Topology files."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from mlcc.model import MAX_CLASSES, MAX_DSCP, MAX_PATHS, Topology, suggest
from mlcc.schema.tables import KeyProblem, Rate, Table, read_toml


class _Pod(Table):
    name: str
    uplink: Rate


class _Rack(Table):
    name: str
    uplink: Rate
    hosts: list[str]
    pod: str | None = None
    paths: int = Field(default=1, ge=1, le=MAX_PATHS)
    rails: list[Annotated[str, Field(pattern=r"^[A-Za-z][\w.-]*$")]] = Field(
        default=[], max_length=64
    )
    link: Rate | None = None


class _TopologyFile(Table):
    version: Literal[1] = 1
    link: Rate | None = None
    classes: list[Annotated[int, Field(ge=0, le=MAX_DSCP)]] = Field(default=[])
    lossless: list[Annotated[int, Field(ge=0, le=MAX_DSCP)]] = Field(default=[])
    pods: list[_Pod] = Field(default=[], alias="pod")
    racks: list[_Rack] = Field(default=[], alias="rack")

    @field_validator("classes")
    @classmethod
    def _check_classes(cls, classes: list[int]) -> list[int]:
        if len(set(classes)) < len(classes) or len(classes) == 1 or len(classes) > MAX_CLASSES:
            raise ValueError(f"must list 2 to {MAX_CLASSES} different DSCPs, like [24, 16, 8, 0]")
        return classes

    @field_validator("lossless")
    @classmethod
    def _check_lossless(cls, classes: list[int]) -> list[int]:
        if len(set(classes)) < len(classes) or len(classes) > MAX_CLASSES:
            raise ValueError(f"must list at most {MAX_CLASSES} different DSCPs, like [34, 26]")
        return classes

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        pods, racks = [pod.name for pod in self.pods], [rack.name for rack in self.racks]
        for kind, names in (("pod", pods), ("rack", racks)):
            first: dict[str, int] = {}
            for i, name in enumerate(names):
                if first.setdefault(name, i) != i:
                    raise KeyProblem(kind, i, "name", problem=f"{name!r} is taken; rename one")
        homes: dict[str, str] = {}
        for i, rack in enumerate(self.racks):
            if rack.pod is not None and rack.pod not in pods:
                fix = suggest(rack.pod, pods) if pods else "add a [[pod]] of that name"
                raise KeyProblem("rack", i, "pod", problem=f"unknown pod {rack.pod!r}; {fix}")
            for host in rack.hosts:
                if host in homes:
                    problem = f"{host!r} is already in rack {homes[host]!r}; list it once"
                    raise KeyProblem("rack", i, "hosts", problem=problem)
                homes[host] = rack.name
        if not (self.racks or self.classes or self.lossless):
            raise KeyProblem("rack", problem="is missing; add a [[rack]] with name, uplink, hosts")
        return self


def load_topology(path: Path) -> Topology:
    file = read_toml(path, _TopologyFile)
    topology = Topology(classes=tuple(file.classes), lossless=tuple(file.lossless))
    for pod in file.pods:
        topology.add_pod(pod.name, pod.uplink)
    for rack in file.racks:
        topology.add_rack(rack.name, rack.uplink, rack.pod, rack.paths, rack.rails[1:])
        for host in rack.hosts:
            topology.add_host(host, rack.link or file.link, rack.name)
    return topology
