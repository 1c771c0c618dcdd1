"""Finds a job's iteration in the bursts that it has sent.

    bytes    # # ## ##     # # ## ##     # #   ## ##     # # ## ##
    silence   . .  .  ..... . .  .  ..... . ...  .  ..... . .  .
             | iteration   |             |  ^ a stall    |

Contention moves and stretches silences, but it never changes an iteration's bytes. So the history
is cut at landmarks, and the cuts are a candidate if most pieces have the same volume. Landmarks are
the silences above some length. Where those are not evenly spaced, the ones at which the spacing
changes are tried next: that finds the turn from the forward pass to the backward one, even if no
silence stands out.

Equal buckets make a candidate too. So the largest candidate wins, but where a smaller one explains
the same bursts, only if chance would hardly give it.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import pairwise
from operator import sub
from statistics import median, median_high, median_low
from typing import NamedTuple

from mlcc.model import MAX_BURSTS, SPREAD, Phases

TOLERANCE = 0.03
"""Volumes within this share of each other are equal: small messages make them differ a little."""

LONGER = 1.25
"""A silence that is longer by this factor stands out from the jitter of a busy host."""

RECENT = 8
"""Pieces that a candidate is judged on."""

PROOF = 3
"""Equal pieces that prove a volume, if they are the latest or the most. So an odd iteration or two
change nothing, and a new volume is believed after three."""

STRONG = 6
"""Pieces that chance hardly ever makes alike, even where sizes vary."""

COMPUTE_S = 0.1
"""Regular silences this long are never taken for the gaps between buckets."""

ERRATIC = 2.0
"""If the quartiles of an iteration's silence differ by this factor, that is no computation. Those
between requests that arrive at random differ by 4.8."""

MAX_DEPTH = 2
"""How often landmarks are thinned. Twice finds the start of a run of odd bursts."""


@dataclass
class History:
    """For each burst: when it began, the bytes that were sent before it, and the silence."""

    starts: list[float] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    silences_s: list[float] = field(default_factory=list)
    """That before a job's first burst is infinite."""

    def keep_last(self, count: int) -> int:
        """Returns how many bursts it has dropped."""
        dropped = max(0, len(self.positions) - count)
        del self.starts[:dropped], self.positions[:dropped], self.silences_s[:dropped]
        return dropped


class Piece(NamedTuple):
    start: int
    end: int
    """Indexes of bursts. The last burst is the one before `end`."""
    volume: int


class Candidate(NamedTuple):
    pieces: list[Piece]
    """Those that have the volume, the latest last."""
    varies: bool
    cuts: Sequence[int]
    """All of its landmarks."""
    contrast: float = math.inf
    """Their silences, over the longest between them."""

    @property
    def volume(self) -> int:
        return median_low(piece.volume for piece in self.pieces)

    @property
    def bursts(self) -> int:
        """A stall splits a burst more often than two run together."""
        return sorted(piece.end - piece.start for piece in self.pieces)[len(self.pieces) // 4]


def find_iteration(history: History) -> Candidate | None:
    best: Candidate | None = None
    found = [_fit(history, cuts, thinned) for cuts, thinned in _landmarks(history)]
    for candidate in sorted(filter(None, found), key=lambda candidate: candidate.volume):
        if best is None or _displaces(history, candidate, best):
            best = candidate
    return best


def marked_iteration(history: History, marks: Sequence[int]) -> Candidate | None:
    """Where a hook says which bursts begin an iteration, one iteration is enough."""
    pieces = _pieces(history, marks[-RECENT - 1 :])
    if not pieces:
        return None
    equal = _most_alike(pieces)
    varies = len(equal) * 2 <= len(pieces)
    return Candidate(pieces if varies else equal, varies, marks)


def phases_of(history: History, candidate: Candidate) -> Phases:
    """The usual iteration. Contention splits some bursts by a stall, and runs others together."""
    if not candidate.varies:
        return _exact_phases(history, candidate)
    count = min(candidate.bursts, MAX_BURSTS)
    rows = [
        _longest_silences(history, p, count) for p in candidate.pieces if p.end - p.start >= count
    ]
    columns = list(zip(*rows, strict=True))
    sizes = [
        median(
            history.positions[b] - history.positions[a] for a, b in zip(starts, ends, strict=True)
        )
        for starts, ends in pairwise(columns)
    ]
    *inner_s, gap_s = [median_low(history.silences_s[i] for i in column) for column in columns[1:]]
    scale = candidate.volume / sum(sizes)
    return Phases((gap_s, *inner_s), tuple(max(1, round(s * scale)) for s in sizes), varies=True)


def _longest_silences(history: History, piece: Piece, count: int) -> list[int]:
    """The bursts that begin the piece's `count` phases, and then the first of the next piece."""
    inner = nlargest(count - 1, range(piece.start + 1, piece.end), history.silences_s.__getitem__)
    return [piece.start, *sorted(inner), piece.end]


def _exact_phases(history: History, candidate: Candidate) -> Phases:
    """A phase begins where nearly every iteration has a silence after the same bytes."""
    positions, pieces = history.positions, candidate.pieces
    if len(pieces) >= PROOF and history.silences_s[pieces[0].start] == math.inf:
        pieces = pieces[1:]  # a job's first lacks what left before its sockets were found
    model = _most_usual(pieces, candidate.bursts)  # it proposes the places, and the others vote
    offsets, silences_s = [0], [median_low(history.silences_s[p.end] for p in pieces[-PROOF:])]
    for i in range(model.start + 1, model.end):
        offset = positions[i] - positions[model.start]
        slack = min(positions[i] - positions[i - 1], positions[i + 1] - positions[i]) / 4
        found_s = []
        for piece in pieces:
            place = positions[piece.start] + offset
            j = bisect_left(positions, place - slack, piece.start + 1, piece.end)
            if j < piece.end and positions[j] <= place + slack:
                found_s.append(history.silences_s[j])
        if len(found_s) >= len(pieces) * 0.75 and len(offsets) < MAX_BURSTS:
            offsets.append(offset)
            silences_s.append(median_low(found_s[-STRONG:]))
    return Phases(tuple(silences_s), tuple(b - a for a, b in pairwise([*offsets, model.volume])))


def _most_usual(pieces: list[Piece], bursts: int) -> Piece:
    """The latest of the usual volume and length. Equal pieces can still be a burst apart."""
    volume = median_high(piece.volume for piece in pieces)
    slack = median_low(abs(piece.volume - volume) for piece in pieces)
    usual = (piece for piece in reversed(pieces) if abs(piece.volume - volume) <= slack)
    return min(usual, key=lambda piece: abs(piece.end - piece.start - bursts))


def _landmarks(history: History) -> Iterator[tuple[list[int], bool]]:
    """Each set of cuts, and whether it was thinned. The longest silences come first."""
    silences = history.silences_s
    levels = {math.floor(math.log(s, LONGER)) for s in silences if 0 < s < math.inf}
    for level in sorted(levels, reverse=True):
        least_s = LONGER**level * (1 - 1e-9)
        cuts = [i for i, silence_s in enumerate(silences) if silence_s >= least_s]
        yield cuts, False
        for _ in range(MAX_DEPTH):
            if len(cuts := _after_odd_pieces(history, cuts)) <= 2:
                break
            yield cuts, True


def _after_odd_pieces(history: History, cuts: list[int]) -> list[int]:
    positions = list(map(history.positions.__getitem__, cuts))
    volumes = list(map(sub, positions[1:], positions))
    usual = median_low(volumes or [0])
    odd = 1 + 2 * SPREAD  # beyond what sizes that vary can reach
    least, most = math.ceil(usual / odd), math.floor(usual * odd)
    ends = zip(cuts[1:], volumes, strict=True)
    return [cut for cut, volume in ends if not least <= volume <= most]


def _pieces(history: History, cuts: Sequence[int]) -> list[Piece]:
    positions = history.positions
    return [Piece(a, b, positions[b] - positions[a]) for a, b in pairwise(cuts)]


def _most_alike(pieces: list[Piece]) -> list[Piece]:
    """The largest set of equal pieces; of several, the one with the latest piece."""
    return max((_equal_to(piece, pieces, TOLERANCE) for piece in reversed(pieces)), key=len)


def _equal_to(model: Piece, pieces: list[Piece], tolerance: float) -> list[Piece]:
    return [p for p in pieces if abs(p.volume - model.volume) <= model.volume * tolerance]


def _fit(history: History, cuts: list[int], thinned: bool) -> Candidate | None:
    pieces = _pieces(history, cuts[-RECENT - 1 :])
    if not pieces:
        return None
    # A job's first iterations are believed at once: there is nothing yet to say otherwise.
    young = history.silences_s[cuts[0]] == math.inf or (thinned and len(pieces) == 2)
    needed = min(PROOF, len(pieces)) if young else PROOF
    most = max(needed, math.ceil(len(pieces) * 0.6))
    matching, varies = _most_alike(pieces), False
    if len(_equal_to(pieces[-1], pieces[-PROOF:], TOLERANCE / 3)) == PROOF:
        matching = _equal_to(pieces[-1], pieces, TOLERANCE)
    elif len(matching) < most:
        usual = median_high(piece.volume for piece in pieces)
        pieces = _without_stalls(_pieces(history, cuts[-2 * RECENT - 1 :]), usual)[-RECENT:]
        matching = _most_alike(pieces)
        if varies := len(matching) < max(PROOF, len(pieces) * 0.75):
            matching = _similar(history, pieces)
            if len(matching) < (STRONG + 1 if thinned else max(2, needed, len(pieces) * 0.75)):
                return None
    since = history.positions[-1] - history.positions[pieces[-1].end]
    contrast = _contrast(history, matching)
    if since > PROOF * matching[-1].volume or _may_be_chance(history, matching, varies, contrast):
        return None
    if (
        not varies and len(matching) >= STRONG
    ):  # stalls come in spells, so short iterations need more
        count = min(4 * RECENT, MAX_BURSTS // 8 // (matching[-1].end - matching[-1].start))
        more = _equal_to(matching[-1], _pieces(history, cuts[-count - 1 :]), TOLERANCE)
        matching = max(matching, more, key=len)
    return Candidate(matching, varies, cuts, contrast)


def _without_stalls(pieces: list[Piece], usual: int) -> list[Piece]:
    """Joins neighbours that come closer to the usual volume together than either does alone."""
    joined = pieces[:1]
    for piece in pieces[1:]:
        last = joined[-1]
        if last.volume + piece.volume - usual < usual - max(last.volume, piece.volume):
            joined[-1] = Piece(last.start, piece.end, last.volume + piece.volume)
        else:
            joined.append(piece)
    return joined


def _similar(history: History, pieces: list[Piece]) -> list[Piece]:
    """Sizes that vary say less, so the silences must agree too. Many bursts even each other out."""
    volume = median(piece.volume for piece in pieces)
    gap_s = median(history.silences_s[piece.end] for piece in pieces)
    bursts = median(piece.end - piece.start for piece in pieces)
    tolerance = 2 * SPREAD / math.sqrt(max(bursts, 1.5))
    return [
        piece
        for piece in pieces
        if abs(piece.volume - volume) <= volume * tolerance
        and gap_s / LONGER <= history.silences_s[piece.end] <= gap_s * LONGER
    ]


def _may_be_chance(history: History, pieces: list[Piece], varies: bool, contrast: float) -> bool:
    """Pieces with computations inside may be runs of unrelated bursts, or one up to a restart."""
    inner = [history.silences_s[piece.start + 1 : piece.end] for piece in pieces]
    computations = [sum(s >= COMPUTE_S for s in silences_s) for silences_s in inner]
    if len(pieces) == 1:
        return computations[0] >= PROOF
    usual, alike = Counter(computations).most_common(1)[0]
    if varies:
        return alike < (STRONG if usual else min(STRONG, len(pieces) - 1))
    return (
        usual > 0
        and min(computations) > 0
        and (alike < len(pieces) * 0.6 or (alike < PROOF and contrast < LONGER))
    )


def is_erratic(history: History, candidate: Candidate) -> bool:
    """A service's replies may have one volume, but they have no rhythm."""
    positions, end, totals_s = history.positions, len(history.positions) - 1, list[float]()
    least = candidate.volume * (1 - (SPREAD if candidate.varies else TOLERANCE))
    while len(totals_s) < 4 * RECENT:
        if (start := bisect_right(positions, positions[end] - least) - 1) < 0:
            break
        totals_s.append(sum(history.silences_s[start + 1 : end + 1]))
        end = start
    totals_s, quarter = sorted(totals_s), len(totals_s) // 4
    return len(totals_s) >= RECENT and totals_s[-1 - quarter] > ERRATIC * totals_s[quarter]


def is_proven(history: History, candidate: Candidate) -> bool:
    """Almost any run of bursts passes for a few that repeat, unless their rhythm is steady too."""
    gaps_s = [history.silences_s[piece.end] for piece in candidate.pieces]
    usual_s = median(gaps_s)
    if candidate.bursts >= PROOF or usual_s >= COMPUTE_S:
        return len(gaps_s) >= PROOF
    steady = sum(usual_s / LONGER <= gap_s <= usual_s * LONGER for gap_s in gaps_s)
    return not candidate.varies and steady >= 3 * RECENT


def _contrast(history: History, pieces: list[Piece]) -> float:
    gap_s = median_low(history.silences_s[piece.end] for piece in pieces)
    return gap_s / inner_s if (inner_s := _longest_inside_s(history, pieces)) else math.inf


def _longest_inside_s(history: History, pieces: list[Piece]) -> float:
    silences = history.silences_s
    return median_low(max(silences[p.start + 1 : p.end], default=0.0) for p in pieces[-PROOF:])


def _displaces(history: History, larger: Candidate, smaller: Candidate) -> bool:
    either_varies = larger.varies or smaller.varies
    if larger.volume <= smaller.volume * (1 + (SPREAD if either_varies else TOLERANCE)):
        return _strength(larger) > _strength(smaller)
    if len(smaller.pieces) < PROOF:
        return True
    gaps_s = [history.silences_s[piece.end] for piece in smaller.pieces[-RECENT:]]
    is_regular = min(gaps_s) >= max(COMPUTE_S, median(gaps_s) / LONGER**2)
    if is_regular and _longest_inside_s(history, larger.pieces) >= COMPUTE_S:
        return False  # the larger runs from one checkpoint to the next
    if larger.contrast < LONGER and _is_one_rhythm(history, smaller, larger):
        return False  # only jitter or stalls mark the larger
    if len(larger.pieces) >= STRONG or (len(larger.pieces) > 1 and larger.contrast >= LONGER**3):
        return True
    return len(larger.pieces) > 1 and not _explains(history, smaller, larger)


def _is_one_rhythm(history: History, smaller: Candidate, larger: Candidate) -> bool:
    """Whether many of the larger's pieces are only the smaller again and again, at its usual pace.

    What makes a longer iteration, an odd burst or an odd silence, would be in every one.
    """
    silences_s = history.silences_s
    gap_s = median(silences_s[piece.end] for piece in smaller.pieces)
    cuts = [i for i, silence_s in enumerate(silences_s) if silence_s >= gap_s / LONGER]

    def is_steady(piece: Piece) -> bool:
        first, last = bisect_right(cuts, piece.start) - 1, bisect_left(cuts, piece.end)
        parts = _pieces(history, cuts[first : last + 1]) if 0 <= first < last < len(cuts) else []
        are_alike = _equal_to(smaller.pieces[-1], parts, TOLERANCE) == parts
        return bool(parts) and are_alike and all(silences_s[p.end] <= gap_s * LONGER for p in parts)

    return sum(map(is_steady, larger.pieces)) >= len(larger.pieces) / 3


def _strength(candidate: Candidate) -> float:
    return min(len(candidate.pieces), RECENT) * (0.7 if candidate.varies else 1)


def _explains(history: History, smaller: Candidate, larger: Candidate) -> bool:
    """Whether the larger's latest two pieces are little but repeats of the smaller."""
    start, end = larger.pieces[-2].start, larger.pieces[-1].end
    cuts = smaller.cuts[bisect_left(smaller.cuts, start) : bisect_left(smaller.cuts, end + 1)]
    pieces, volume = _pieces(history, cuts), smaller.volume
    repeats = [p for p in pieces if abs(p.volume - volume) <= volume * SPREAD * LONGER]
    span = history.positions[end] - history.positions[start]
    return sum(piece.volume for piece in repeats) >= (0.5 if smaller.bursts > 1 else 0.7) * span
