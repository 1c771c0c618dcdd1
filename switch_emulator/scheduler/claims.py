"""Who tells whom: works out the voices of a group of jobs, and each host's contests.

On each contended link, one host speaks for each job. It is the job's *leader* if that sends over
the link, and else the host that sends most there. A voice goes to the hosts of the other jobs that
send over the link, and the leader's also to its own job's, which take their priority from it.
Listeners pass a voice on in a tree, so that no host sends more than a few copies.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from mlcc.model import Contest, JobName, Link, Rival, Voice

COPIES = 16
"""That one host sends of a claim. 4,000 hosts are then reached in three hops."""

SHARE_STEPS = 64
"""Shares are rounded to this many, so that noise makes no new plan."""

Speaker = tuple[JobName, str]
"""A job and a host."""


class Role(IntEnum):
    NONE = 0
    SPEAKS = 1
    """It is not steered. Only background traffic gives way to it."""
    LISTENS = 2
    """So too, but it has the voices that it would have if it and its rivals took turns."""
    TAKES_TURNS = 3
    GIVES_WAY = 4
    """It is background traffic, which hears all and makes no claims."""

    def hears(self, other: "Role") -> bool:
        return self > Role.SPEAKS and (self is not Role.TAKES_TURNS or other is self)


class Contender(NamedTuple):
    name: JobName
    load: Mapping[Link, float]
    """Its share of each contended link."""
    rates: Mapping[str, Counter[Link]]
    """By host, what it sends over those."""
    main_host: str
    role: Role
    weight: float = 1.0


class Seat(NamedTuple):
    """Of one contender on one host."""

    contests: tuple[Contest, ...]
    own_voice: int
    leader_voice: int
    voices: tuple[Voice, ...]


class Voices:
    """A voice keeps its id only while it keeps its listeners, so that none takes an old claim."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._known: dict[JobName, dict[str, tuple[int, list[str]]]] = {}  # by job, then host

    def forget(self, name: JobName) -> None:
        self._known.pop(name, None)

    def seat(
        self, group: Sequence[Contender], is_new: Callable[[Speaker], bool]
    ) -> dict[Speaker, Seat]:
        """`is_new` tells of a job's host that has no plan yet, and so may have heard nothing."""
        leaders = {j.name: _leader(j) for j in group if j.rates and j.role is not Role.GIVES_WAY}
        following = {job.name for job in group if job.role > Role.SPEAKS} & leaders.keys()
        contests = _contests(group, leaders)
        listeners: defaultdict[Speaker, set[Speaker]] = defaultdict(set)
        for listener, own in contests.items():
            for speaker in {speaker for _, rivals in own for speaker, _ in rivals}:
                listeners[speaker].add(listener)
        for name, host in {*contests, *listeners}:
            if name in following and (name, host) != (name, leaders[name]):
                listeners[name, leaders[name]].add((name, host))

        before = {job.name: self._known.pop(job.name, {}) for job in group}
        heard: defaultdict[Speaker, dict[Speaker, Voice]] = defaultdict(dict)
        for speaker, audience in sorted(listeners.items()):
            name, host = speaker
            tree = [host, *sorted({listener for _, listener in audience} - {host})]
            number, known_tree = before[name].get(host, (0, []))
            if tree != known_tree or any(map(is_new, [speaker, *audience])):
                number = next(self._ids)
            self._known.setdefault(name, {})[host] = number, tree
            passes_on = {
                h: tuple(tree[i * COPIES + 1 : (i + 1) * COPIES + 1]) for i, h in enumerate(tree)
            }
            for listener in (speaker, *audience):
                heard[listener][speaker] = Voice(number, host, passes_on[listener[1]])

        seats, weights = {}, {job.name: job.weight for job in group}
        for (name, host), voices in heard.items():
            ids = {speaker: voice.id for speaker, voice in voices.items()}
            leader = leaders[name] if name in following else host
            seats[name, host] = Seat(
                tuple(
                    Contest(
                        share,
                        tuple(
                            Rival(ids[s], theirs, s[0] < name, weights[s[0]] / weights[name])
                            for s, theirs in rivals
                        ),
                    )
                    for share, rivals in contests.get((name, host), ())
                ),
                ids.get((name, host), 0),
                ids[name, leader] if leader != host else 0,
                tuple(voices.values()),
            )
        return seats


_Contest = tuple[float, tuple[tuple[Speaker, float], ...]]


def _leader(job: Contender) -> str:
    if job.main_host in job.rates:
        return job.main_host
    return max(sorted(job.rates), key=lambda host: _rounded(job.rates[host].total()))


def _contests(
    group: Sequence[Contender], leaders: Mapping[JobName, str]
) -> dict[Speaker, list[_Contest]]:
    """Links on which a host meets the same voices with the same shares count once."""
    senders: defaultdict[Link, defaultdict[JobName, dict[str, float]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for job in group:
        for host, rates in sorted(job.rates.items()):
            for link, rate in rates.items():
                senders[link][job.name][host] = _rounded(rate)
    loads, roles = {job.name: job.load for job in group}, {job.name: job.role for job in group}
    contests: defaultdict[Speaker, dict[_Contest, None]] = defaultdict(dict)
    for link, jobs in sorted(senders.items()):
        shares = {
            name: max(round(loads[name][link] * SHARE_STEPS), 1) / SHARE_STEPS for name in jobs
        }
        speakers = {
            name: leaders[name] if leaders[name] in hosts else max(hosts, key=hosts.__getitem__)
            for name, hosts in jobs.items()
            if name in leaders
        }
        for name, hosts in jobs.items():
            heard = (s for s in speakers.items() if s[0] != name and roles[name].hears(roles[s[0]]))
            rivals = tuple((speaker, shares[speaker[0]]) for speaker in heard)
            for host in hosts if rivals else ():
                contests[name, host][shares[name], rivals] = None
    return {listener: list(own) for listener, own in contests.items()}


def _rounded(rate: float) -> int:
    """To a power of two, so that hosts which send alike do not trade places."""
    return round(rate).bit_length()
