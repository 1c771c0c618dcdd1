"""Finds a job's transfers with hosts outside of it that are no part of its exchange.

An upload is one whose host also sends inside the job, or that goes on without a pause to a host
with no agent. A download is from a host with which the job exchanges nothing. Otherwise that host
may be a rank that has no agent.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from mlcc.model import EVERYONE, UNKNOWN, Carrier, Transfer
from switch_emulator.scheduler.state import JobState, TransferState

REQUESTS = 1 / 8
"""Of a download's rate. A job that sends less to that host only asks it for data."""


def find_strays(
    parts: Sequence[JobState], known: Container[Transfer], is_elsewhere: Callable[[str], bool]
) -> tuple[list[Transfer], bool]:
    """Also returns whether the job sends to hosts of another switch, which count as its own."""
    transfers = [transfer for part in parts for transfer in part.transfers.values()]
    sending = [t.key for t in transfers if t.key.carrier is not Carrier.DOWNLOAD]
    members = {key.src for key in sending} | {EVERYONE}
    elsewhere = set(filter(is_elsewhere, {key.dst for key in sending} - members))
    members |= elsewhere
    exchanging = {key.src for key in sending if key.dst in members}
    exchanged = defaultdict[str, float](float)
    for t in (t for part in parts if not part.owner for t in part.transfers.values()):
        exchanged[t.key.dst] += math.inf if t.usual_volume else t.progress.rate

    def is_stray(transfer: TransferState) -> bool:
        key, demand = transfer.key, transfer.demand
        if key.carrier is Carrier.DOWNLOAD:
            return demand.side or exchanged[key.dst] <= REQUESTS * demand.progress.rate
        is_endless = key.dst.startswith(UNKNOWN) and (demand.is_endless or key in known)
        return key.dst not in members and (key.src in exchanging or is_endless)

    return [transfer.key for transfer in transfers if is_stray(transfer)], bool(elsewhere)
