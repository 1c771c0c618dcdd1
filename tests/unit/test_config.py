import argparse
from pathlib import Path

import pytest

from ccp_agent import ccp
from mlcc.config import configure, read_text
from mlcc.model import UserError
from switch_emulator import switch

EXAMPLE = Path(__file__).parents[2] / "deploy" / "mlcc.toml"


def parse(command, *argv):
    parser = argparse.ArgumentParser()
    {"agent": ccp, "switch": switch}[command].add_arguments(parser)
    configure(parser, command, argv := list(map(str, argv)))
    return parser.parse_args(argv)


def test_a_flag_overrides_the_environment_which_overrides_the_file(tmp_path, monkeypatch):
    (path := tmp_path / "mlcc.toml").write_text(
        '[switch]\nobserve = true\nMax_Weight = 4\nslot = "10ms"\npolicy = "slots"\n'
    )
    monkeypatch.setenv("MLCC_CONFIG", str(path))
    monkeypatch.setenv("MLCC_SWITCH_MAX_WEIGHT", "5")
    monkeypatch.setenv("MLCC_SWITCH_SLOT", "20ms")
    args = parse("switch", "--slot", "30ms")
    assert (args.observe, args.policy, args.max_weight, args.slot) == (True, "slots", 5, 0.03)


def test_the_example_file_configures_both_daemons():
    assert len(parse("agent", "--config", EXAMPLE).switch) == 2
    assert parse("switch", "--config", EXAMPLE).tls == Path("/etc/mlcc/switch")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[agent]\nswich = 1", "agent.swich: unknown key; did you mean 'switch'"),
        ("[agent]\nlink-rate = 100", "agent.link-rate: '100' has no unit"),
        ('[agent]\ndatapath = "ebpf"', "did you mean 'bpf'"),
        ('[agent]\nqos-weights = ["high"]', "'high' is not NAME=WEIGHT"),
        ('[agent]\nqos-weights = ["high=much"]', "'much' must be a number"),
        ('[agent]\nqos-weights = ["high=2", "High=3"]', "'high' is listed twice"),
        ('switch = "a:1"', r"settings go under \[agent\]"),
        ("x = " + "[" * 5000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (path := tmp_path / "mlcc.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        parse("agent", "--config", path)


@pytest.mark.parametrize("value", ['["high=4", "low=0.5"]', '" High = 4, low=.5,"'])
def test_weights_of_qos_are_read_as_people_type_them(tmp_path, value):
    (path := tmp_path / "mlcc.toml").write_text(f"[agent]\nqos-weights = {value}")
    assert parse("agent", "--config", path).qos_weights == {"high": 4, "low": 0.5}


def test_an_endless_file_is_refused():
    with pytest.raises(UserError, match="larger than the limit"):
        read_text(Path("/dev/zero"))
