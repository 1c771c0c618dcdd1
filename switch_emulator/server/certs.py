"""Make the certificates for mutual TLS: for the switch, operators, the job scheduler and each host.

Run it again to add hosts. It keeps what is there; remove a folder to have it made anew.
"""

import argparse
import re
from pathlib import Path

from mlcc.config import argument
from mlcc.model import UserError
from mlcc.rpc import CERTIFICATE, KEY
from mlcc.schema import load_topology
from switch_emulator.authority import BROWSER_FILE, ROLES, KeyPair, host_name, issue, new_authority


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="where to keep them all")
    parser.add_argument(
        "hosts", nargs="*", type=argument(_parse_host), metavar="HOST", help="as an agent's --host"
    )
    parser.add_argument("--topology", type=Path, metavar="FILE", help="for all of its hosts too")


def run(args: argparse.Namespace) -> int:
    racks = load_topology(args.topology).hosts_by_rack() if args.topology else {}
    try:
        hosts = [*args.hosts, *(_parse_host(host) for rack in racks.values() for host in rack)]
    except ValueError as error:
        raise UserError(f"{args.topology}: {error}") from None
    names = ROLES | {f"hosts/{host}": host_name(host) for host in hosts}
    try:
        authority = _authority(args.folder)
        for place, name in names.items():
            if not (folder := args.folder / place).joinpath(CERTIFICATE).exists():
                issue(authority, name).save(folder, authority.certificate)
                print(f"made {folder}")
        if not (folder := args.folder / "operator").joinpath(BROWSER_FILE).exists():
            _load(folder).save_for_browsers(folder)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None
    return 0


def _authority(root: Path) -> KeyPair:
    folder = root / "authority"
    if not (folder / CERTIFICATE).exists():
        if (root / "switch").exists():
            raise UserError(f"{folder} is missing, and a new one would not match; put it back")
        authority = new_authority()
        authority.save(folder, authority.certificate)
        print(f"made {folder}; it signs the others, so keep it off the cluster")
    return _load(folder)


def _load(folder: Path) -> KeyPair:
    try:
        return KeyPair.parse((folder / CERTIFICATE).read_bytes(), (folder / KEY).read_bytes())
    except ValueError:
        raise UserError(f"{folder}: is damaged; put a copy back, or start a new folder") from None


def _parse_host(text: str) -> str:
    if not re.fullmatch(r"[\w:][\w.:-]{0,252}", text, re.ASCII):
        raise ValueError(f"{text!r} is not a host name; use letters, digits, dots and hyphens")
    return text
