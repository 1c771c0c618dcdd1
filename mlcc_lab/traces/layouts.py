"""Reads which rack each host is in, from the files that clusters already have."""

import json
import re
from pathlib import Path

import yaml

from mlcc.model import UserError
from mlcc_lab.traces.node_labels import read_nodes
from mlcc_lab.traces.racks import Layout, Racks
from mlcc_lab.traces.rows import Row, read_rows
from mlcc_lab.traces.slurm_topology import CONF_LINE, YAML_LINE, read_conf, read_yaml
from mlcc_lab.traces.tables import Table

HOST, POD, RACK = "ip", "PSW", "ASW"

FORMS = [
    f"a table with {HOST}, {POD} and {RACK} in its header",
    "Slurm's topology.conf or topology.yaml",
    "the output of scontrol show topology",
    "that of kubectl get nodes -o json or -o yaml",
]


def read_layout(path: Path, rack_label: str | None, pod_label: str | None) -> Layout:
    table = Table(path)
    try:
        layout = _parse("\n".join(table.lines), rack_label, pod_label)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        lack = f" with the key {error}" if isinstance(error, KeyError) else ""
        problem = f"is no topology.yaml or list of Kubernetes nodes{lack}"
        raise UserError(f"{path}: {problem}; give {'; or '.join(FORMS)}") from None
    if not (layout := layout or _table(table)).racks:
        raise UserError(f"{path}: no hosts found; give {'; or '.join(FORMS)}")
    for name in (name for place, hosts in layout.racks.items() for name in (*place, *hosts)):
        if re.search("[\ud800-\udfff]", name):
            raise UserError(f"{path}: {name!r} is not UTF-8; save the file as UTF-8")
    return layout


def _parse(text: str, rack_label: str | None, pod_label: str | None) -> Layout | None:
    if text.lstrip().startswith("{"):
        return read_nodes(json.loads(text), rack_label, pod_label)
    if re.search(r"^kind: *(List|NodeList|Node) *$", text, re.MULTILINE):
        return read_nodes(yaml.load(text, yaml.BaseLoader), rack_label, pod_label)
    if CONF_LINE.search(text):
        return read_conf(text)
    return read_yaml(yaml.load(text, yaml.BaseLoader)) if YAML_LINE.search(text) else None


def _table(table: Table) -> Layout:
    def read(_: int, row: Row) -> tuple[Row, str, str, str]:
        return row, row.text(HOST), row.text(POD).upper(), row.text(RACK).upper()

    hosts, notes = read_rows(table.under_header([HOST, POD, RACK]) or [], read)
    racks: Racks = {}
    places: dict[str, tuple[int, str, str]] = {}
    for row, host, pod, rack in hosts:
        line, *place = places.setdefault(host, (row.line, pod, rack))
        if line == row.line:
            racks.setdefault((pod, f"{pod}/{rack}"), []).append(host)  # racks' names repeat by pod
        elif place != [pod, rack]:
            raise row.error(HOST, f"{host!r} is on line {line} too; list it once")
    return Layout(racks, notes)
