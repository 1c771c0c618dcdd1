"""Scenario files: a network, and the jobs that run on it."""

from importlib import resources
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from mlcc.model import UserError, suggest
from mlcc.schema import KeyProblem, Table, read_toml
from mlcc_workloads.scenarios.job import JobSpec
from mlcc_workloads.scenarios.network import Network


class Scenario(Table):
    version: Literal[1] = 1
    network: Network
    jobs: list[JobSpec] = Field(default=[], alias="job")

    @model_validator(mode="after")
    def _check_jobs(self) -> Self:
        hosts, names = set(self.network.host_names), set()
        for i, job in enumerate(self.jobs):
            if job.name in names:
                raise KeyProblem("job", i, "name", problem=f"{job.name!r} is taken; rename one")
            names.add(job.name)
            if max(job.nics) >= self.network.nics or len(set(job.nics)) < len(job.nics):
                fix = f"list each once, from 0 to {self.network.nics - 1}, or raise network.nics"
                raise KeyProblem("job", i, "nics", problem=f"are not the hosts'; {fix}")
            if "nics" not in job.model_fields_set and self.network.nics > 1 and not job.template:
                self.jobs[i] = job.model_copy(update={"nics": list(range(self.network.nics))})
            for host in job.all_hosts:
                if host not in hosts:
                    key = "server" if host == job.server else "hosts"
                    fix = f"use h1 to h{len(hosts)}, or raise network.hosts"
                    raise KeyProblem("job", i, key, problem=f"unknown host {host!r}; {fix}")
        return self


def find_scenario(name: str) -> Path:
    """The file at `name`, or else the built-in scenario of that name."""
    folder = Path(str(resources.files("mlcc_workloads"))) / "scenarios"
    built_in = {path.stem: path for path in sorted(folder.glob("*.toml"))}
    path = Path(name)
    if name in built_in and not path.is_file():
        return built_in[name]
    if not path.exists():
        raise UserError(f"{name}: no such file or built-in scenario; {suggest(name, built_in)}")
    return path


def load_scenario(path: Path, *, need_jobs: bool = True, queues: int | None = None) -> Scenario:
    scenario = read_toml(path, Scenario)
    if queues is not None:
        network = scenario.network.model_copy(update={"queues": queues})
        scenario = scenario.model_copy(update={"network": network})
    if need_jobs and all(job.cross for job in scenario.jobs):
        raise UserError(f"{path}: job: is missing; add a [[job]] that is not cross traffic")
    return scenario
