"""Finds what the network costs a job, and which link is to blame.

A flow is slow if it has bytes to deliver for longer than it should. That is as long as it took when
the job ran best, or else as long as its busiest link needs for the job's bytes. Beside other
traffic, it is also slow if its host's fastest bursts have taken less. Then:

    its links carry enough other traffic to fill that time    neighbour, or other-traffic
    its packets spend that time in a queue                    slow-link
    it sends many bytes again                                 loss
    none of these, but it has been faster                     unknown

Loss and a slow link are put on the cable that the affected flows cross, and the others do not.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from mlcc.model import Link, opposite
from switch_emulator.diagnosis.evidence import (
    Cause,
    Evidence,
    Flow,
    Process,
    Suspect,
    Use,
    Window,
    cable_of,
)

MINOR = 0.02
"""A flow with less than this share of the largest one's bytes is control traffic."""
SLOW, MIN_EXCESS = 1.15, 0.015
"""A slow flow takes longer by this factor, and by this share of the job's time."""
SLOW_FROM_THE_START = 1.6
"""Against a link's rate, it takes this factor to blame the link. Short bursts never fill one."""
SHARED, SLACK = 0.04, 1.35
"""Other traffic counts from this share of a link. It explains a flow's time up to this many times
the time for which the link is busy."""
LOSSY, MIN_RESENT = 0.004, 30_000
"""Of the bytes that are sent again: their share, and their number."""
VERY_LOSSY, ALWAYS_QUEUED = 0.015, 0.75
"""A slow link loses that share only from a queue that is full, and so holds packets this much."""
QUEUED = 0.4
"""Of a flow's time sending."""

LOCAL, ELSEWHERE = 1 / 4, 1 / 16
"""Of a host's time in a queue, the share in its own. In between, either may be the slow link."""
AFFECTED, SPARED = 0.4, 0.15
"""Of the worst flow's harm. A flow in between says nothing of its links."""


class Timed(NamedTuple):
    """A flow, with its times as shares of the job's."""

    host: str
    flow: Flow
    sending: float
    expected: float
    is_proven: bool
    """It has been seen to need only `expected`."""

    @property
    def excess(self) -> float:
        is_slow = self.sending > max(SLOW * self.expected, self.expected + MIN_EXCESS)
        return self.sending - self.expected if is_slow and self.expected else 0.0

    @property
    def delay(self) -> float:
        """Of each byte. A slow link adds the same to all flows that cross it."""
        return max(self.sending - self.expected, 0.0) / self.flow.size if self.expected else 0.0


class _Blame(NamedTuple):
    cause: Cause
    excess: float
    use: Use | None = None


def network_suspects(evidence: Evidence, best: Mapping[str, Window]) -> list[Suspect]:
    """`best` has the windows in which nothing held the job up, if there have been any.

    A suspect's cost is what the host that it hits hardest loses. The job's own background traffic
    is among them, as `Cause.OTHER_TRAFFIC` with no link.
    """
    own = own_rates(evidence.windows)
    flows = list(_time(evidence, best, own))
    uses: defaultdict[Link, list[Use]] = defaultdict(list)
    for use in evidence.uses:
        uses[use.link].append(use)
    groups: defaultdict[object, dict[int, _Blame]] = defaultdict(dict)
    for i, timed in enumerate(flows):
        if timed.excess and (blame := _blame(timed, evidence, own, uses)):
            groups[blame.use and (blame.cause, *blame.use[2:4])][i] = blame
    return [_suspect(evidence, own, flows, blames) for blames in groups.values()]


def own_rates(windows: Mapping[str, Window]) -> Counter[Link]:
    rates = Counter[Link]()
    for window in windows.values():
        for flow in window.flows:
            for link in flow.links:
                rates[link] += round(flow.size / window.seconds)
    return rates


def locate(affected: Collection[Flow], spared: Collection[Flow]) -> list[Link]:
    """The links that fit best, one for each cable."""
    hits, misses = (
        Counter(part for flow in flows for part in {*flow.links, *map(cable_of, flow.links)})
        for flows in (affected, spared)
    )
    fits = {part: count / (len(affected) + misses[part]) for part, count in hits.items()}
    best, found = max(fits.values(), default=0.0), dict[str, Link]()
    for link in sorted({link for flow in affected for link in flow.links}):
        if best in (fits[link], fits[cable_of(link)]):
            found[cable_of(link)] = link
    return sorted(found.values(), key=lambda link: (link.startswith("host/"), link))


def on_links(suspect: Suspect, links: Sequence[Link]) -> Suspect:
    first = next(iter(links), "")
    host = first.split("/")[1] if first.startswith("host/") else ""
    return suspect._replace(host=host, link=first, alternatives=tuple(links[1:]))


def _time(evidence: Evidence, best: Mapping[str, Window], own: Counter[Link]) -> Iterator[Timed]:
    shared = {u.link for u in evidence.uses if u.rate > SHARED * evidence.rates.get(u.link, 0)}
    largest = max((f.size for w in evidence.windows.values() for f in w.flows), default=0)
    for host, window in evidence.windows.items():
        before = {(f.peer, *f.links): f for f in best[host].flows if f.size} if host in best else {}
        for flow in (flow for flow in window.flows if flow.size > MINOR * largest):
            if proof := before.get((flow.peer, *flow.links)):
                expected = proof.sending_s * flow.size / proof.size / window.seconds
            else:
                loads = (own[n] / evidence.rates[n] for n in flow.links if n in evidence.rates)
                expected = max(loads, default=0.0)
                if shared.intersection(flow.links) and window.sending_s:
                    fastest_s = flow.sending_s * window.unhindered_s / window.sending_s
                    expected = min(expected, fastest_s / window.seconds or expected)
            yield Timed(host, flow, flow.sending_s / window.seconds, expected, bool(proof))


def _blame(
    timed: Timed, evidence: Evidence, own: Counter[Link], uses: Mapping[Link, list[Use]]
) -> _Blame | None:
    flow, shared = timed.flow, []
    for link in evidence.rates.keys() & {*flow.links, *map(opposite, flow.links)}:
        others = sum(use.rate for use in uses.get(link, ())) / evidence.rates[link]
        busy = own[link] / evidence.rates[link] + others
        if others > SHARED and timed.sending < SLACK * busy:
            shared.append(
                (link in flow.links, round(others, 1), not link.startswith("host/"), link)
            )
    if shared:
        link = max(shared)[-1]
        use = max(uses[link], key=lambda use: use.rate)
        most = SLACK * sum(use.rate for use in uses[link]) / evidence.rates[link]
        cause = Cause.NEIGHBOUR if use.is_exchange else Cause.OTHER_TRAFFIC
        return _Blame(cause, min(timed.excess, most), use)
    queued, resent = flow.queued_s / flow.sending_s, flow.resent / flow.size
    slower = SLOW if timed.is_proven else SLOW_FROM_THE_START
    is_queued = queued > (ALWAYS_QUEUED if resent > VERY_LOSSY else QUEUED)
    if is_queued and queued * timed.sending > slower * timed.expected:
        return _Blame(Cause.SLOW_LINK, timed.excess)
    if resent > LOSSY and flow.resent > MIN_RESENT:
        return _Blame(Cause.LOSS, timed.excess)
    return _Blame(Cause.UNKNOWN, timed.excess) if timed.is_proven else None


def _suspect(
    evidence: Evidence, own: Counter[Link], flows: Sequence[Timed], blames: Mapping[int, _Blame]
) -> Suspect:
    """A bad link's flows may not all look alike, so most of their excess decides the cause."""
    votes = {c: sum(blame.excess for blame in blames.values() if blame.cause is c) for c in Cause}
    worst = max(blames, key=lambda i: (votes[blames[i].cause], blames[i].excess))
    cause, _, use = blames[worst]
    suspect = Suspect(cause, _cost(evidence, flows, blames))
    if use and use.is_own:
        return suspect
    if use:
        share, process = use.rate / evidence.rates[use.link], Process(program=use.program)
        return suspect._replace(
            host=use.host, link=use.link, job=use.job, process=process, seen=share
        )
    if cause is Cause.LOSS:
        harms = [timed.flow.resent / timed.flow.size for timed in flows]
    else:
        harms = [timed.delay for timed in flows]
    most = harms[worst]
    affected = [t.flow for t, harm in zip(flows, harms, strict=True) if harm >= AFFECTED * most]
    links = locate(
        affected,
        [t.flow for t, harm in zip(flows, harms, strict=True) if harm < SPARED * most],
    )
    if cause is Cause.LOSS:
        return on_links(suspect._replace(seen=most), links)
    links = _where_it_queues(links, affected)
    # With no topology, a link that the switch does not know fits as well as two that it does.
    if cause is Cause.UNKNOWN or not links or (len(links) > 1 and not evidence.has_topology):
        return suspect._replace(
            cause=Cause.UNKNOWN, seen=flows[worst].sending / flows[worst].expected
        )
    sending = max(timed.sending for timed in flows if links[0] in timed.flow.links)
    rates = {"seen": own[links[0]] / sending, "expected": evidence.rates.get(links[0], 0.0)}
    if rates["seen"] > rates["expected"] > 0:  # the job's own transfers fill it
        return suspect._replace(cost=0.0)
    return on_links(suspect._replace(**rates), links)  # type: ignore[arg-type]


def _where_it_queues(links: list[Link], affected: Collection[Flow]) -> list[Link]:
    """Packets wait in their own host only if its link is the slow one."""
    local, queued = defaultdict[str, float](float), defaultdict[str, float](float)
    for flow in (flow for flow in affected if flow.links):
        local[cable_of(flow.links[0])] += flow.local_s
        queued[cable_of(flow.links[0])] += flow.queued_s
    here = [n for n in links if local[cable_of(n)] > LOCAL * queued[cable_of(n)]]
    possible = [n for n in links if local[cable_of(n)] >= ELSEWHERE * queued[cable_of(n)]]
    return here or possible or links


def _cost(evidence: Evidence, flows: Sequence[Timed], blames: Mapping[int, _Blame]) -> float:
    """A host's flows may be sent together, or one after the other."""
    excess, sending = defaultdict[str, float](float), defaultdict[str, float](float)
    for i, timed in enumerate(flows):
        sending[timed.host] += timed.sending
        excess[timed.host] += blames[i].excess if i in blames else 0.0
    in_turn = (
        window.sending_s / window.seconds * excess[host] / sending[host]
        for host, window in evidence.windows.items()
        if excess[host]
    )
    return max(*in_turn, *(blame.excess for blame in blames.values()))
