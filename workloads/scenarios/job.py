"""A `[[job]]` table of a scenario, and the traffic that it describes."""

from itertools import pairwise, permutations
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from mlcc.model import (
    UserError,
    parse_duration,
    parse_name,
    parse_size,
    parse_weight,
)
from mlcc.schema import Delay, Duration, KeyProblem, Size, Table
from mlcc_workloads.launch import TEMPLATES, find_template, parse_flags
from mlcc_workloads.scenarios.models import catalogue, find_model

BACKWARD = 2 / 3
"""The share of compute that is the backward pass, in which the buckets come ready."""

MAX_BUCKETS = 1000
MAX_STEPS = 10_000
"""With their repeats. It keeps a rank's description within a few megabytes."""

_REPLAYER_KEYS = {"sockets", "buckets", "overlap", "cross", "steps", "spread", "imbalance"}
_FOLD_CASE = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
_Host = Annotated[str, _FOLD_CASE]


class Send(NamedTuple):
    src: str
    dst: str
    size: int


class Bucket(NamedTuple):
    ready_s: float
    """Into the iteration's compute; for a job with `steps`, after the exchange before."""
    size: int
    """0 for a step that only waits."""


def _parse_steps(value: object) -> list[Bucket]:
    example = '[wait, bytes, repeats], like [["12ms", "1.5MB", 12], ["50ms"]]'
    if not (isinstance(value, list) and value):
        raise ValueError(f"must list {example}")
    steps: list[Bucket] = []
    for i, step in enumerate(value):
        if not (isinstance(step, list) and 1 <= len(step) <= 3):
            raise KeyProblem(i, problem=f"must be {example}")
        wait, size, repeats = step + [0, 1][len(step) - 1 :]
        if type(repeats) is not int or repeats < 1:
            raise KeyProblem(i, problem=f"{repeats!r} must be a whole number of repeats above zero")
        if len(steps) + repeats > MAX_STEPS:
            raise KeyProblem(i, problem=f"makes more than the limit of {MAX_STEPS:,} steps")
        try:
            wait_s = parse_duration("0s" if wait == 0 else wait, allow_zero=True)
            steps += [Bucket(wait_s, parse_size(size or "0B", allow_zero=True))] * repeats
        except ValueError as error:
            raise KeyProblem(i, problem=str(error)) from None
    if not any(step.size for step in steps):
        raise ValueError(f"send nothing; give some step its bytes: {example}")
    return steps


def _parse_overlap(value: object) -> list[tuple[float, float]] | None:
    def is_share(number: object) -> bool:
        return type(number) in (int, float) and 0 < number <= 1  # type: ignore[operator]

    if value is False:
        return None
    if value is True:
        raise ValueError("true needs a model; name one, or write buckets = 4")
    if not (
        isinstance(value, list)
        and 0 < len(value) <= MAX_BUCKETS
        and all(isinstance(p, list) and len(p) == 2 and all(map(is_share, p)) for p in value)
    ):
        raise ValueError("must list [ready, share] from 0 to 1, like [[0.5, 0.4], [1, 0.6]]")
    return sorted((float(ready), float(share)) for ready, share in value)


def _sums_of_steps(table: dict[str, Any]) -> dict[str, str]:
    for key in sorted({"compute", "size", "model", "buckets", "overlap"} & table.keys()):
        raise KeyProblem(key, problem="steps give the iteration already; remove one of the two")
    try:
        steps = _parse_steps(table["steps"])
    except ValueError as error:
        raise KeyProblem("steps", *getattr(error, "key", ()), problem=str(error)) from None
    compute_s = max(sum(step.ready_s for step in steps), 1e-9)  # a Duration is above zero
    return {"compute": f"{compute_s}s", "size": f"{sum(step.size for step in steps)}B"}


class JobSpec(Table):
    name: Annotated[str, AfterValidator(parse_name)]
    pattern: Annotated[Literal["ring", "ps", "all-to-all", "pipeline"], _FOLD_CASE]
    hosts: list[_Host]
    server: _Host | None = None
    steps: Annotated[list[Bucket] | None, PlainValidator(_parse_steps)] = None
    """In place of `compute` and `size`, which are then its sums."""
    compute: Duration
    size: Size
    spread: float = Field(default=0.0, ge=0, lt=1)
    """Each exchange's bytes vary uniformly by this share."""
    imbalance: float = Field(default=0.0, ge=0, lt=1)
    """In an all-to-all, each host's part of an exchange varies uniformly by about this share."""
    sockets: int = Field(default=1, ge=1, le=256)
    nics: list[Annotated[int, Field(ge=0)]] = Field(default=[0], min_length=1)
    """It has `sockets` on each, and splits its bytes evenly. A scenario's default is all."""
    jitter: float = Field(default=0.0, ge=0, le=1)
    start: Delay = 0.0
    weight: Annotated[float, AfterValidator(parse_weight)] = 1.0
    iterations: int | None = Field(default=None, ge=4)
    """It leaves after this many."""
    buckets: int = Field(default=1, ge=1, le=MAX_BUCKETS)
    overlap: Annotated[list[tuple[float, float]] | None, BeforeValidator(_parse_overlap)] = None
    """Uneven buckets: the share of the compute that each waits for, and its share of `size`."""
    model: str | None = None
    cross: bool = False
    """It is traffic that belongs to no job: agents do not know it, and it has no slowdown."""
    template: str | None = None
    """On the testbed, this real training job runs in place of the replayer."""
    flags: list[str] = Field(default=[])

    @classmethod
    def _with_defaults(cls, table: dict[str, Any]) -> dict[str, Any]:
        if "template" in table:
            try:
                template = find_template(table["template"])
            except ValueError as error:
                raise KeyProblem("template", problem=str(error)) from None
            table = {"pattern": template.pattern, **table, "template": template.name}
        if "steps" in table:
            return table | _sums_of_steps(table)
        if "model" not in table:
            return table
        try:
            name = find_model(table["model"])
        except ValueError as error:
            raise KeyProblem("model", problem=str(error)) from None
        model = catalogue()[name]
        overlap = {"overlap": model["overlap"]} if table.get("overlap") is True else {}
        return {
            "compute": model["compute"],
            "size": model["size"],
            **table,
            **overlap,
            "model": name,
        }

    @model_validator(mode="after")
    def _check_pattern(self) -> Self:
        if self.overlap and self.buckets > 1:
            raise KeyProblem("buckets", problem="overlap gives the buckets already; remove one")
        if self.imbalance and self.pattern != "all-to-all":
            raise KeyProblem("imbalance", problem='needs pattern "all-to-all"; or use spread')
        if len(set(self.hosts)) != len(self.hosts):
            raise KeyProblem("hosts", problem="names a host twice; list each once")
        if self.pattern != "ps":
            kind = "an all-to-all" if self.pattern == "all-to-all" else f"a {self.pattern}"
            if len(self.hosts) < 2:
                raise KeyProblem("hosts", problem=f'{kind} needs two or more, like ["h1", "h2"]')
            if self.server is not None:
                raise KeyProblem(
                    "server", problem=f'{kind} has none; remove it or use pattern "ps"'
                )
        elif not self.hosts:
            raise KeyProblem("hosts", problem='is empty; name the workers, like ["h2", "h3"]')
        elif self.server is None:
            raise KeyProblem("server", problem='is missing; a ps job needs one, like "h1"')
        elif self.hosts == [self.server]:
            raise KeyProblem("hosts", problem="has only the server's host; add a worker elsewhere")
        return self

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        if self.template is None:
            if self.flags:
                raise KeyProblem("flags", problem="are a template's; name one, or remove them")
            return self
        template = TEMPLATES[self.template]
        if template.name == "marina-experiment":
            raise KeyProblem("template", problem='has no iterations to time; use "marina"')
        if template.pattern != self.pattern:
            raise KeyProblem("pattern", problem=f"is not that of {template.name}; remove it")
        for key in sorted(_REPLAYER_KEYS & self.model_fields_set):
            raise KeyProblem(key, problem="is the replayer's, and not a template's; remove it")
        try:
            parse_flags(template, self.template_flags)
        except UserError as error:
            raise KeyProblem("flags", problem=str(error)) from None
        return self

    @property
    def template_flags(self) -> list[str]:
        model = f"--model={self.model}" if self.model else f"--size={self.size}B"
        return [model, f"--wait={self.compute}s", f"--jitter={self.jitter}", *self.flags]

    @property
    def is_periodic(self) -> bool:
        return self.template is None or TEMPLATES[self.template].periodic

    @property
    def varies(self) -> bool:
        """Its sizes are drawn at random, seeded by its name."""
        return bool(self.spread or self.imbalance)

    @property
    def all_hosts(self) -> list[str]:
        return self.hosts if self.server in (None, *self.hosts) else [*self.hosts, str(self.server)]

    def schedule(self) -> list[Bucket]:
        """An iteration's exchanges. Each starts once it is ready and the one before is done."""
        if self.steps:
            return self.steps
        if self.overlap:
            total = sum(share for _, share in self.overlap)
            buckets = [
                Bucket(self.compute * ready, max(1, round(self.size * share / total)))
                for ready, share in self.overlap
            ]
            return [*buckets[:-1], buckets[-1]._replace(ready_s=self.compute)]
        each_s = self.compute * BACKWARD / self.buckets
        return [
            Bucket(self.compute - later * each_s, max(1, self.size // self.buckets))
            for later in reversed(range(self.buckets))
        ]

    def exchange(self, size: int) -> list[list[Send]]:
        """The rounds of one exchange. A host starts one when it has received all of the last."""
        hosts, part = self.hosts, max(1, size // len(self.hosts))
        if self.server is not None:
            pushes = [Send(host, self.server, size) for host in hosts if host != self.server]
            return [pushes, _reversed(pushes)]
        if self.pattern == "pipeline":
            forward = [Send(src, dst, size) for src, dst in pairwise(hosts)]
            return [forward, _reversed(forward)]
        if self.pattern == "all-to-all":
            return [[Send(src, dst, part) for src, dst in permutations(hosts, 2)]]
        ring = [Send(src, dst, part) for src, dst in pairwise([*hosts, hosts[0]])]
        return [ring] * (2 * (len(hosts) - 1))


def _reversed(sends: list[Send]) -> list[Send]:
    return [Send(send.dst, send.src, send.size) for send in sends]
