"""What the checks need to know of the scheduler's jobs: who meets whom, and by which links."""

from collections import Counter
from collections.abc import Mapping, Sequence

from mlcc.model import Link, islands
from switch_emulator.checks import Route
from switch_emulator.scheduler import EPSILON, JobState, Load, at_full_speed


def load_of(part: JobState, capacity: Mapping[Link, float]) -> Load:
    """Of an iteration if one is known, and else of all of its transfers at once."""
    return part.usual_rates(capacity)[1] or at_full_speed(part.transfers.values(), capacity)[1]


def crowded_links(loads: Mapping[str, Sequence[Load]]) -> dict[Link, list[str]]:
    """Those that the jobs' parts could overfill, each with the jobs that cross it."""
    wanted: dict[Link, float] = {}
    users: dict[Link, dict[str, None]] = {}
    for name, parts in loads.items():
        for link, share in (entry for load in parts for entry in load):
            wanted[link] = wanted.get(link, 0.0) + share
            users.setdefault(link, {})[name] = None
    return {link: list(users[link]) for link, share in wanted.items() if share > 1 + EPSILON}


def groups_on(crowded: Mapping[Link, Sequence[str]]) -> list[dict[str, list[Link]]]:
    """Each group's jobs, with their crowded links."""
    links_of: dict[str, list[Link]] = {}
    for link, names in crowded.items():
        for name in names:
            links_of.setdefault(name, []).append(link)
    names = sorted(links_of)
    groups = islands([links_of[name] for name in names])
    return [{names[i]: links_of[names[i]] for i in members} for members in groups]


def routes_of(job: JobState, host: str) -> dict[Link, Route]:
    transfers = [transfer for transfer in job.transfers.values() if transfer.key.src == host]
    known = all(transfer.usual_volume for transfer in transfers)
    volumes, crossings = Counter[Link](), Counter[Link]()
    for transfer in transfers:
        volumes.update(dict.fromkeys(transfer.links, transfer.usual_volume if known else 1))
        crossings.update(transfer.links)
    total = sum(transfer.usual_volume if known else 1 for transfer in transfers)
    phases = report.phases if (report := job.reports.get(host)) else None
    alike = bool(known and phases and len(phases.sizes) == 1)
    return {
        link: Route(volume / total, alike or crossings[link] == len(transfers))
        for link, volume in volumes.items()
    }
