"""Turn a list of hosts into a topology file, or a layer profile into a job's keys."""

import argparse
import sys
from pathlib import Path

import tomli_w

from mlcc.config import argument
from mlcc.model import UserError, parse_duration, parse_rate, parse_size, printable
from mlcc_lab.traces import read_collectives, read_layout, read_profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    topology = kinds.add_parser(
        "topology",
        help="from Slurm's topology files, scontrol show topology, kubectl get nodes, or a table",
    )
    topology.add_argument("file", type=Path, metavar="FILE")
    rate = argument(parse_rate)
    topology.add_argument(
        "--link", type=rate, metavar="RATE", help="of each host (default: what its agent reports)"
    )
    topology.add_argument(
        "--rack-uplink", type=rate, required=True, metavar="RATE", help="of each rack"
    )
    topology.add_argument(
        "--pod-uplink", type=rate, metavar="RATE", help="of each pod, if there are any"
    )
    for place in ("rack", "pod"):
        topology.add_argument(
            f"--{place}-label", metavar="KEY", help=f"names a Kubernetes node's {place}"
        )
    topology.set_defaults(convert=_topology)
    profile = kinds.add_parser("profile", help="from a PipeDream, AICB or ASTRA-sim file")
    profile.add_argument("file", type=Path, metavar="FILE")
    profile.add_argument(
        "--bucket",
        type=argument(parse_size),
        default="25MiB",
        metavar="SIZE",
        help="how many bytes of gradients are sent together (default: %(default)s, as in DDP)",
    )
    profile.add_argument(
        "--compute",
        type=argument(parse_duration),
        metavar="TIME",
        help="an iteration's compute, in place of the file's; AICB's have none",
    )
    profile.add_argument(
        "--tensor-parallel",
        action="store_true",
        help="keep the collectives of tensor parallelism, which usually stay inside a host",
    )
    profile.set_defaults(convert=_profile)
    parser.epilog = "It prints TOML."


def run(args: argparse.Namespace) -> int:
    sys.stdout.buffer.write(args.convert(args).encode())  # TOML is UTF-8
    return 0


def _topology(args: argparse.Namespace) -> str:
    racks, notes = read_layout(args.file, args.rack_label, args.pod_label)
    pods = sorted({pod for pod, _ in racks} - {""})
    if pods and not args.pod_uplink:
        raise UserError(f"{args.file}: has racks in pods; give their rate with --pod-uplink")
    for note in notes:
        print(printable(note), file=sys.stderr)
    parts = [tomli_w.dumps({"version": 1} | ({"link": _rate(args.link)} if args.link else {}))]
    for pod in pods:
        parts.append(f"[[pod]]\n{tomli_w.dumps({'name': pod, 'uplink': _rate(args.pod_uplink)})}")
    for (pod, rack), hosts in sorted(racks.items()):
        table = {"name": rack, "pod": pod, "uplink": _rate(args.rack_uplink), "hosts": hosts}
        parts.append(f"[[rack]]\n{tomli_w.dumps({k: v for k, v in table.items() if v})}")
    return "\n".join(parts)


def _profile(args: argparse.Namespace) -> str:
    """Its lists hold only numbers with units, and are easier to read on few lines."""
    if job := read_collectives(args.file, args.compute, args.tensor_parallel):
        if job.note:
            print(printable(job.note), file=sys.stderr)
        steps = [f'    ["{wait_s * 1e3:g}ms", "{size}B", {n}],\n' for wait_s, size, n in job.steps]
        return f'pattern = "{job.pattern}"\nsteps = [\n{"".join(steps)}]\n'
    profile = read_profile(args.file, args.bucket)
    overlap = [[round(ready, 3), float(f"{share:.3g}")] for ready, share in profile.overlap]
    compute_ms = (args.compute or profile.compute_s) * 1000
    return f'compute = "{compute_ms:.6g}ms"\nsize = "{profile.size}B"\noverlap = {overlap}\n'


def _rate(bytes_per_s: float) -> str:
    return f"{bytes_per_s * 8e-9:.12g}Gbit"
