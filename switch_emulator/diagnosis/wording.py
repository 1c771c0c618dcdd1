"""Says what a suspect means, and what to do about it."""

from mlcc.model import PAYLOAD, format_rate
from switch_emulator.diagnosis.evidence import Cause, Suspect, cable_of

MAX_LISTED = 4


def describe(suspect: Suspect) -> tuple[str, str]:
    """Two sentences without their full stops: the finding with its evidence, and the remedy."""
    link, seen, expected = suspect.link, suspect.seen, suspect.expected
    match suspect.cause:
        case Cause.NEIGHBOUR:
            return (
                f"Job {suspect.job!r} sends at the same time, and takes {seen:.0%} of link {link}",
                "Let MLCC steer both jobs, or move one of them with mlcc place",
            )
        case Cause.OTHER_TRAFFIC:
            who = f"Program {suspect.process.program!r}" * bool(suspect.process.program)
            who = who or f"Background traffic of job {suspect.job!r}" * bool(suspect.job)
            return (
                f"{who or 'Traffic of no known program'} on {suspect.host} takes {seen:.0%} of "
                f"link {link}",
                "Let MLCC steer, which holds it back"
                if suspect.job
                else "Run it under mlcc run --background, or stop it",
            )
        case Cause.LOSS:
            what = "nothing is delivered" if seen >= 1 else f"{seen:.1%} of bytes are sent again"
            return (
                f"Packets are lost on {_cables(suspect)}: {what}",
                "Check the cable, its transceivers and the error counters at both ends",
            )
        case Cause.SLOW_LINK:
            rates = f"{format_rate(seen / PAYLOAD)} of {format_rate(expected / PAYLOAD)}"
            hidden = ", or carries traffic that no agent sees" * (not suspect.host)
            return (
                f"The job gets {rates} on {_cables(suspect)}, which is slower than given{hidden}",
                "Check the ports' speed, any shaping, and the rate in the topology",
            )
        case Cause.STRAGGLER:
            return (
                f"The other hosts wait for {_process(suspect)}, which computes for "
                f"{_time(seen)} where they need {_time(expected)}",
                "Check that host's GPUs, its data loader and what else runs there",
            )
        case Cause.HANG if suspect.host:
            state = "is stopped" if expected else "does not answer its peers"
            others = "".join(f", or for {host}" for host in suspect.alternatives)
            return (
                f"The job has stood still for {_time(seen)}, and waits for {_process(suspect)}, "
                f"which {state}{others}",
                "Look at that process's stack, or restart the job without that host",
            )
        case Cause.HANG:
            return (
                f"The job has stood still for {_time(seen)}, and no host stands out",
                "Look at its processes' stacks, or end it",
            )
    return (
        f"Its transfers take {seen:.1f} times as long as they could, and no known link explains it",
        "Check the hosts' CPU load, and that the topology has all links between them",
    )


def _cables(suspect: Suspect) -> str:
    names = [cable_of(link) for link in (suspect.link, *suspect.alternatives) if link]
    more = f" or {len(names) - MAX_LISTED} others" * (len(names) > MAX_LISTED)
    return f"the link of {' or of '.join(names[:MAX_LISTED])}{more}" if names else "its way"


def _process(suspect: Suspect) -> str:
    pid, program = suspect.process
    return f"process {pid} ({program}) on {suspect.host}" if pid else suspect.host


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.{seconds < 10:d}f} s"
