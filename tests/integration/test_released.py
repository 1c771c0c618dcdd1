"""What each release offered still works, and what it saved still opens."""

import argparse
import inspect
import json
import pkgutil
import re
import shutil
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pytest
from commands import mlcc, output, result
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto
from switches import running_switch

from ccp_agent.runtime import installed_names, make_installed
from mlcc.cli.dispatcher import main
from mlcc.config import configure
from mlcc.rpc import switch_pb2
from mlcc.schema import load_topology
from mlcc_lab.results import load_result
from mlcc_workloads.scenarios import load_scenario
from switch_emulator.history import Orders, Store

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = sorted(path.parent for path in FIXTURES.glob("*/surface.toml"))
LATEST = FIXTURES / "1cc5f2c"

AGENTS_MESSAGES = {"AgentMessage", "Demand", "Grant", "Health", "Hello", "SwitchMessage"}
"""Only agents and switches of one protocol exchange these."""


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def saved(request):
    return request.param


@pytest.fixture
def surface(saved):
    return tomllib.loads((saved / "surface.toml").read_text())


def has_all_of(now, then):
    if isinstance(then, dict):
        return all(has_all_of(now.get(key), value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(has_all_of, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


def test_commands_keep_their_flags(surface, capsys):
    for command, flags in surface["flags"].items():
        with suppress(SystemExit):
            main([*command.split(), "--help"])
        assert set(flags.split()) <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out)), command
    assert set(surface["algorithms"]) <= set(installed_names())


def test_names_keep_their_parameters(surface):
    for name, released in surface["names"].items():
        thing = pkgutil.resolve_name(name)
        if not released:
            continue
        parameters = inspect.signature(thing).parameters
        positional = [word.rstrip("?") for word in released.partition("*")[0].split()]
        assert list(parameters)[: len(positional)] == positional, name
        required = {word for word in released.split() if word[-1] not in "?*"}
        assert {word.rstrip("?") for word in released.split()} - {"*"} <= set(parameters), name
        assert {key for key, p in parameters.items() if p.default is p.empty} <= required, name


def test_messages_keep_their_fields(surface):
    for name, released in surface["messages"].items():
        if name in AGENTS_MESSAGES:
            continue
        getattr(switch_pb2, name).DESCRIPTOR.CopyToProto(message := DescriptorProto())
        fields = {}
        for field in message.field:
            kind = field.type_name.rpartition(".")[2]
            kind = kind or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
            label = "repeated " * (field.label == field.LABEL_REPEATED)
            fields[field.name] = (
                f"{label}{'optional ' * field.proto3_optional}{kind} {field.number}"
            )
        assert released.items() <= fields.items()
    service = switch_pb2.DESCRIPTOR.services_by_name["Switch"]
    assert service.full_name == "mlcc.v1.Switch"
    assert {"Schedule", "GetStatus", "GetSavings", "Control", "Place"} <= set(
        service.methods_by_name
    )


def test_saved_files_open(saved, tmp_path):
    for name in ("bench", "simulated"):
        loaded = load_result(path := saved / f"{name}.json")
        assert [len(run.jobs) for run in loaded.runs] == [2, 2]
        assert has_all_of(json.loads(loaded.to_json()), json.loads(path.read_text()))
    output("report", saved / "bench.json", "-o", tmp_path / "report.html")
    assert len(load_scenario(saved / "scenario.toml").jobs) == 3
    assert load_topology(saved / "topology.toml").place("gpu02") == ("P1/R2", "P1")
    assert make_installed(
        "deepcc", ["--model", str(saved / "deepcc.json")], 1e9
    ).datapath_programs()


def test_saved_settings_and_certificates_run_a_switch(saved, tmp_path):
    flags = ["--config", saved / "settings.toml", "--topology", saved / "topology.toml"]
    with running_switch(*flags, "--tls", saved / "certs/switch", "--state", tmp_path) as switch:
        flags = ["--config", saved / "settings.toml", "--tls", saved / "certs/operator"]
        assert "0 of 2 hosts" in output("status", *flags, "--switch", switch.address)


def test_a_saved_topology_keeps_its_classes_paths_and_rails():
    topology = load_topology(LATEST / "topology.toml")
    assert (topology.classes, topology.lossless) == ((24, 16, 8, 0), (34, 26))
    assert topology.paths("gpu01", "gpu02") == 4
    assert topology.capacity["rack/P1/R1/eth1/4/up"] == 12.5e9
    assert [topology.host_rate(host) for host in ("gpu01", "gpu02")] == [12.5e9, 25e9]


def test_a_saved_scenario_keeps_its_keys():
    scenario = load_scenario(LATEST / "scenario.toml")
    written = tomllib.loads((LATEST / "scenario.toml").read_text())["network"]
    assert has_all_of(
        scenario.network.model_dump(), written | {"link": 62.5e6, "uplink": 62.5e6, "buffer": 10**6}
    )
    sharded, late, backup = scenario.jobs
    assert (sharded.spread, sharded.nics, sharded.weight) == (0.3, [1], 2)
    assert sum(step.size for step in sharded.steps) == 4_500_000
    assert (late.server, late.start, late.iterations, late.sockets) == ("h1", 1, 20, 2)
    assert (backup.cross, backup.buckets) == (True, 2)


def test_saved_settings_keep_their_keys():
    def settings(command, name):
        parser, flags = argparse.ArgumentParser(), ["--config", str(LATEST / name)]
        metadata.entry_points(group="mlcc.commands")[command].load().add_arguments(parser)
        configure(parser, command, flags)
        return parser.parse_args(flags)

    assert list(settings("agent", "settings.toml").jobs) == ["train-*"]
    assert settings("savings", "settings.toml").tls == Path("/etc/mlcc/operator")
    switch = settings("switch", "settings.toml")
    assert (switch.state, switch.max_weight) == (Path("/var/lib/mlcc"), 4)
    assert switch.page == switch.advice == "127.0.0.1:0"
    switch = settings("switch", "settings-etcd.toml")
    assert (list(switch.etcd), switch.advertise) == (["etcd1:2379", "etcd2:2379"], "head1:7411")
    assert switch.etcd_tls == Path("/etc/mlcc/etcd")


def test_a_saved_state_keeps_its_orders_and_savings(tmp_path):
    path = Path(shutil.copy(LATEST / "state/switch.sqlite", tmp_path))
    with running_switch("--state", tmp_path) as switch:
        assert result("status", "--switch", switch.address)["paused"]
        savings = result("savings", "--switch", switch.address)
    assert has_all_of(savings, json.loads((LATEST / "state/savings.json").read_text()))
    assert Store(path).read_orders() == Orders({"", "0/y"}, {"0/resnet": 3})


def test_a_damaged_state_keeps_its_pause_and_says_that_savings_are_missing(tmp_path):
    data = (LATEST / "state/switch.sqlite").read_bytes()
    (tmp_path / "switch.sqlite").write_bytes(data[:-4096] + bytes(4096))
    with running_switch("--state", tmp_path) as switch:
        status = result("status", "--switch", switch.address)
        savings = mlcc("savings", "--switch", switch.address)
    assert status["paused"]
    assert re.search("damaged.*may be missing", status["warnings"][0])  # before the repair or after
    assert re.search("damaged.*may be missing", savings.stderr)
    assert re.search(r"(?s)Saved since .*: \d.*resnet.*may be incomplete", savings.stdout)
