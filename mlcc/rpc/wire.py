"""Phases, spans, plans and grants to and from their messages. Rates stay as they are given."""

import math

from mlcc.model import Grant, Phases, Plan, Rule, Span, Steering
from mlcc.rpc.generated import switch_pb2
from mlcc.rpc.protocol import WAITING_LEASE_S


def phases_to_wire(phases: Phases | None) -> switch_pb2.Phases:
    if phases is None:
        return switch_pb2.Phases()
    return switch_pb2.Phases(silences=phases.silences_s, sizes=phases.sizes, varies=phases.varies)


def phases_from_wire(message: switch_pb2.Phases) -> Phases | None:
    if not message.sizes:
        return None
    return Phases(tuple(message.silences), tuple(message.sizes), message.varies)


def span_to_wire(span: Span) -> switch_pb2.Span:
    return switch_pb2.Span(
        start=span.start, seconds=span.seconds, size=span.size, iterations=span.iterations
    )


def plan_to_wire(user: int, job: str, plan: Plan) -> switch_pb2.Plan:
    rule = plan.rule
    return switch_pb2.Plan(
        job=job,
        user=user,
        steering=plan.steering.name,
        rate=plan.rate,
        offset=rule.offset_s,
        remaining_weight=rule.remaining_weight,
        age_weight=rule.age_weight,
        whole_iteration=rule.whole_iteration,
        classes=rule.classes,
        bounds=rule.bounds_s,
    )


def plan_from_wire(message: switch_pb2.Plan) -> Plan:
    """A kind of steering that only a later switch knows is plain TCP."""
    known = message.steering <= max(Steering)
    rule = Rule(
        message.remaining_weight,
        message.age_weight,
        message.whole_iteration,
        message.offset,
        tuple(message.classes),
        tuple(message.bounds),
    )
    return Plan(Steering(message.steering) if known else Steering.SHARE, message.rate, rule)


def grant_to_wire(number: int, grant: Grant) -> switch_pb2.Grant:
    rate = None if grant.rate == math.inf else grant.rate
    lease = WAITING_LEASE_S if grant.waiting else 0.0
    return switch_pb2.Grant(
        id=number, rate=rate, waiting=grant.waiting, side=grant.side, lease=lease
    )


def grant_from_wire(message: switch_pb2.Grant) -> Grant:
    return Grant(message.rate if message.rate > 0 else math.inf, message.waiting, message.side)
