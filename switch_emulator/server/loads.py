"""How the scheduler's jobs load their links, as the checks need to know it."""

from collections import Counter
from collections.abc import Mapping

from mlcc.model import EVERYONE, Link
from switch_emulator.checks import Route
from switch_emulator.scheduler import JobState, Load, at_full_speed


def load_of(part: JobState, capacity: Mapping[Link, float]) -> Load:
    """Of an iteration, and for hosts that know none yet, of all of their transfers at once."""
    hosts = (own.values() for own in part.by_host.values())
    unknown = [t for own in hosts if not any(each.usual_volume for each in own) for t in own]
    guessed = at_full_speed(unknown, capacity, carried=part.carried)[1] if unknown else ()
    return tuple(dict(guessed + part.usual_rates(capacity)[1]).items())


def routes_of(job: JobState, host: str) -> dict[Link, Route]:
    """Of a merged transfer, only the first link is known to carry it."""
    transfers = list(job.by_host[host].values())
    if len(transfers) == 1 and transfers[0].key.dst != EVERYONE:
        return dict.fromkeys(transfers[0].links, Route(1.0, True))
    known = all(transfer.usual_volume for transfer in transfers)
    # As rates, since some may still have an iteration that the host has since corrected.
    amounts = [t.usual_volume / (t.progress.period_s or 1) if known else 1 for t in transfers]
    volumes, crossings = dict[Link, float](), Counter[Link]()
    for transfer, amount in zip(transfers, amounts, strict=True):
        links = transfer.links[:1] if transfer.key.dst == EVERYONE else transfer.links
        volumes |= {link: volumes.get(link, 0.0) + amount for link in links}
        crossings.update(links)
    total = sum(amounts)
    phases = report.phases if (report := job.reports.get(host)) else None
    alike = bool(known and phases and len(phases.sizes) == 1)
    return {
        link: Route(volume / total, alike or crossings[link] == len(transfers))
        for link, volume in volumes.items()
    }
