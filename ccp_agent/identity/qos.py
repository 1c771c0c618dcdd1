"""The weights that the operator gives to Slurm's QOS and Kubernetes's priority classes."""

from collections.abc import Mapping

from ccp_agent.identity.names import Identity
from mlcc.model import parse_weight


def parse_qos_weights(text: str) -> dict[str, float]:
    """By names in lower case, which is how both schedulers keep them."""
    weights: dict[str, float] = {}
    for pair in filter(str.strip, text.split(",")):
        name, equals, weight = map(str.strip, pair.lower().partition("="))
        if not (name and equals):
            raise ValueError(f"{pair.strip()!r} is not NAME=WEIGHT; list them like high=4,low=0.5")
        if name in weights:
            raise ValueError(f"{name!r} is listed twice")
        weights[name] = parse_weight(weight)
    return weights


def weighted_by_qos(identity: Identity, weights: Mapping[str, float]) -> Identity:
    job = identity.job
    return identity._replace(job=job._replace(weight=weights.get(identity.qos.lower(), job.weight)))
