"""What an operator can tell a running switch, and who else cannot."""

import asyncio
import json
import re
import ssl
import urllib.request

import pytest
from commands import complaint, output
from switches import LINK, Host, advantage, on_the_loop, running_switch, two_senders, until

from mlcc.client import fetch

pytestmark = pytest.mark.timeout(90)

TOPOLOGY = 'link = "{}"\n[[rack]]\nname = "r"\nuplink = "1Gbit"\nhosts = ["a", "b", "sink"]\n'


def tell(switch, *words, how=output):
    return asyncio.to_thread(how, *words, "--switch", switch.address)


@on_the_loop
async def test_orders_take_effect_are_logged_and_survive_a_restart(tmp_path):
    with running_switch("--state", tmp_path) as switch:
        async with two_senders(switch) as (a, b):
            assert await tell(switch, "weight", "x", 3) == "The switch gave job 'x' the weight 3.\n"
            await until(lambda: advantage(a, b) == 3)
            await tell(switch, "pause", "y")
            await b.runs_plain()
            assert "the operator has paused it" in await tell(switch, "status")
            await tell(switch, "resume", "y")
            await b.takes_turns()
            await tell(switch, "pause")
            await a.runs_plain()
            assert "all jobs are paused" in await tell(switch, "resume", "x", how=complaint)
            switch.kill()
            assert "the operator at 127.0.0.1 paused all jobs" in switch.stderr.read()
            with running_switch("--state", tmp_path, "--listen", switch.address):
                while len((status := await fetch([switch.address])).jobs) < 2:
                    await asyncio.sleep(0.05)
                assert (status.paused, status.jobs[0].weight, a.plan.voices) == (True, 3, ())
                await tell(switch, "resume")
                await until(lambda: advantage(a, b) == 3)


@pytest.mark.parametrize(("flags", "weight"), [([], 4), (["--max-weight=9"], 9)])
@on_the_loop
async def test_a_jobs_own_weight_is_capped_and_the_operators_is_not(flags, weight):
    with running_switch("--policy=crux", *flags) as switch:
        async with two_senders(switch, endless=True) as (a, b):
            a.weight = 1000
            await b.is_granted(LINK / (weight + 1))
            await tell(switch, "weight", "x", 19)
            await b.is_granted(LINK / 20)


@on_the_loop
async def test_a_wrong_order_is_explained():
    with running_switch() as switch:
        async with two_senders(switch, job="resnet"):
            assert "did you mean 'resnet'?" in await tell(switch, "pause", "resnt", how=complaint)
            assert "of user 5 is" in await tell(switch, "pause", "y", "--user=5", how=complaint)
            assert "from 0.001" in await tell(switch, "weight", "y", "nan", how=complaint)
            assert "is no time" in await tell(switch, "savings", "--since=3/4", how=complaint)
            assert "not known yet" in await tell(switch, "savings", "--since=2100-01-01")


@on_the_loop
async def test_the_topology_is_read_again_and_a_bad_one_changes_nothing(tmp_path):
    (path := tmp_path / "topology.toml").write_text(TOPOLOGY.format("8Mbit"))
    with running_switch("--policy=crux", "--topology", path) as switch:
        async with two_senders(switch, endless=True) as (a, _):
            path.write_text(TOPOLOGY.format("80Mbit"))
            await a.is_granted(10 * LINK / 2)
            path.write_text(TOPOLOGY.format("fast"))
            while not (warnings := (await fetch([switch.address])).warnings):
                await asyncio.sleep(0.05)
            assert re.match("the old topology stays in force, since .*link: 'fast'", warnings[0])
            assert a.grant == pytest.approx(10 * LINK / 2)
            path.write_text(
                TOPOLOGY.format("80Mbit").replace('"a", ', "").replace("1Gbit", "8Mbit")
            )
            await a.is_granted(LINK)
            status = await fetch([switch.address])
            assert not status.warnings
            assert ["in no rack" in host.fallback for host in status.hosts] == [True, False, False]
            table = await tell(switch, "status")
            assert re.search(r" a +fallback: it is in no rack", table)


@on_the_loop
async def test_a_nic_that_changes_its_speed_is_followed():
    with running_switch() as switch:
        hosts = [Host(*own, [switch.address]) for own in [("sink", None), ("a", "x"), ("b", "y")]]
        try:
            await hosts[1].takes_turns()
            hosts[0].link_rate = LINK / 2
            hosts[0].client.update_hello()
            await until(lambda: hosts[1].plan.exchange.rate == pytest.approx(LINK / 2))
        finally:
            await Host.stop(hosts)


def get(url, context=None, **headers):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    with urllib.request.build_opener(*handlers).open(
        urllib.request.Request(url, headers=headers)
    ) as answer:
        return answer.read()


def page_of(switch):
    return re.search(r"the page is on (\S+)", switch.stderr.readline())[1]


def test_orders_need_the_operators_certificate_and_the_page_any_of_the_clusters(tmp_path):
    output("certs", tmp_path, "a")
    settings = tmp_path / "mlcc.toml"
    with running_switch("--tls", tmp_path / "switch", "--page", "127.0.0.1:0") as switch:
        settings.write_text(
            f'[status]\nswitch = "{switch.address}"\ntls = "{tmp_path}/operator"\nwatch = true'
        )
        as_host = "--config", settings, "--tls", tmp_path / "hosts/a"
        assert "needs the operator's certificate" in complaint("pause", *as_host)
        assert "not known yet" in output("savings", *as_host)
        assert "paused all jobs" in output("pause", "--config", settings)

        url = page_of(switch) + "status.json"
        context = ssl.create_default_context(cafile=tmp_path / "operator/ca.pem")
        context.check_hostname = False
        with pytest.raises(OSError, match=r"(?i)certificate required|reset|closed|broken pipe|EOF"):
            get(url, context)
        context.load_cert_chain(tmp_path / "operator/cert.pem", tmp_path / "operator/key.pem")
        assert json.loads(get(url, context))["paused"]
    assert (tmp_path / "operator/browser.p12").stat().st_mode & 0o777 == 0o600


def test_without_tls_the_page_is_only_for_this_machine():
    assert "--insecure" in complaint("switch", "--listen", "127.0.0.1:0", "--page", "0.0.0.0:0")
    with running_switch("--page", "127.0.0.1:0") as switch:
        url = page_of(switch)
        assert b"<title>MLCC" in get(url)
        with pytest.raises(OSError, match="403"):
            get(url, Host="rebound.example")
        with pytest.raises(OSError, match="404"):
            get(url + "server.py")
