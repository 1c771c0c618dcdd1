"""Phases, spans, plans and grants to and from their messages. Rates stay as they are given."""

import math

from mlcc.model import Contest, Grant, Part, Phases, Plan, Rival, Rule, Span, Steering, Voice
from mlcc.rpc.generated import switch_pb2


def phases_to_wire(phases: Phases | None) -> switch_pb2.Phases:
    if phases is None:
        return switch_pb2.Phases()
    return switch_pb2.Phases(silences=phases.silences_s, sizes=phases.sizes, varies=phases.varies)


def phases_from_wire(message: switch_pb2.Phases) -> Phases | None:
    if not message.sizes:
        return None
    return Phases(tuple(message.silences), tuple(message.sizes), message.varies)


def span_to_wire(span: Span) -> switch_pb2.Span:
    return switch_pb2.Span(**span._asdict())


def plan_to_wire(user: int, job: str, plan: Plan) -> switch_pb2.Plan:
    rule = plan.rule
    return switch_pb2.Plan(
        job=job,
        user=user,
        steering=plan.steering.name,
        remaining_weight=rule.remaining_weight,
        free_lag=rule.free_lag_s,
        whole_iteration=rule.whole_iteration,
        classes=rule.classes,
        level=rule.level,
        keeps_lag=rule.keeps_lag,
        exchange=_part_to_wire(plan.exchange),
        uploads=_part_to_wire(plan.uploads),
        downloads=_part_to_wire(plan.downloads),
        own_voice=plan.own_voice,
        leader_voice=plan.leader_voice,
        voices=[switch_pb2.Voice(**voice._asdict()) for voice in plan.voices],
        free_transfers=plan.free_transfers,
    )


def plan_from_wire(message: switch_pb2.Plan) -> Plan:
    rule = Rule(
        message.remaining_weight,
        message.free_lag,
        message.whole_iteration,
        tuple(message.classes),
        message.level,
        message.keeps_lag,
    )
    return Plan(
        Steering(message.steering),
        rule,
        _part_from_wire(message.exchange),
        _part_from_wire(message.uploads),
        _part_from_wire(message.downloads),
        message.own_voice,
        message.leader_voice,
        tuple(Voice(v.id, v.host, tuple(v.listeners), v.key) for v in message.voices),
        frozenset(message.free_transfers),
    )


def _part_to_wire(part: Part) -> switch_pb2.Part:
    message = switch_pb2.Part(rate=part.rate)
    for share, rivals in part.contests:
        message.contests.add(share=share, rivals=[switch_pb2.Rival(**r._asdict()) for r in rivals])
    return message


def _part_from_wire(message: switch_pb2.Part) -> Part:
    contests = (
        Contest(
            contest.share,
            tuple(Rival(r.voice, r.share, r.wins_ties, r.weight) for r in contest.rivals),
        )
        for contest in message.contests
    )
    return Part(message.rate, tuple(contests))


def grant_to_wire(number: int, grant: Grant) -> switch_pb2.Grant:
    rate = None if grant.rate == math.inf else grant.rate
    return switch_pb2.Grant(id=number, rate=rate, waiting=grant.waiting, side=grant.side)


def grant_from_wire(message: switch_pb2.Grant) -> Grant:
    return Grant(message.rate if message.rate > 0 else math.inf, message.waiting, message.side)
