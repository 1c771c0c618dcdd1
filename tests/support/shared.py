"""`pair` on the testbed, under three switches and an etcd that run on its core."""

import json
import re
import signal
import subprocess
import time
from contextlib import contextmanager

import pairs
import tomli_w
from commands import MLCC
from etcd import etcd_command, switch_of
from rig import eventually, is_steered
from watching import on

from mlcc_lab.testbed import SWITCH
from switch_emulator.etcd.member import SHARES

CORE_ADDRESS = SWITCH.partition(":")[0]
SWITCHES = [f"{CORE_ADDRESS}:{port}" for port in (7411, 7412, 7413)]
ETCD = {address: f"127.0.0.1:{int(address[-4:]) + 1000}" for address in SWITCHES}
"""Each switch reaches etcd at a port of its own, so that it can be cut off alone."""


@contextmanager
def three_switches(is_split):
    """The two hosts have racks that fall to two switches, or else to one."""
    first = switch_of("r1", SWITCHES)
    other = next(f"r{i}" for i in range(2, SHARES) if switch_of(f"r{i}", SWITCHES) != first)
    racks = {"r1": ["h1"], other: ["h2"]} if is_split else {"r1": pairs.HOSTS}
    tables = [{"name": name, "uplink": "1Gbit", "hosts": hosts} for name, hosts in racks.items()]
    with pairs.two_hosts() as testbed:
        text = tomli_w.dumps({"link": "1Gbit", "rack": tables})
        (testbed.folder / "topology.toml").write_text(text)
        _start(testbed, "etcd", etcd_command(testbed.folder, list(ETCD.values()), "127.0.0.1:2380"))
        eventually(lambda: "ready to serve" in testbed.log("etcd"))
        for address in SWITCHES:
            _start_switch(testbed, address)
        eventually(lambda: all("shares" in testbed.log(address) for address in SWITCHES))
        testbed.start_agents(pairs.HOSTS, f"--switch={','.join(SWITCHES)}")
        yield testbed


def start_pair(testbed):
    for job in pairs.PORTS:
        for host in pairs.HOSTS:
            pairs.start_rank(testbed, job, host)
    pairs.release(testbed)


def owner(testbed, host):
    return re.findall(r"connected to the switch at (\S+)", testbed.log(host))[-1]


def await_turns(testbed, address=SWITCHES[0]):
    """As that switch shows the cluster."""

    def look(testbed):
        return json.loads(on(testbed, "core", *MLCC, "status", "--json", "--switch", address))

    return pairs.steered_jobs(testbed, look=look)


def await_new_turns(testbed, cause):
    """Returns how long after `cause()` the switch of h1, whichever it then is, starts them."""
    before = {address: testbed.log(address).count("it is steered") for address in SWITCHES}
    streams = {host: testbed.log(host).count("connected to") for host in pairs.HOSTS}
    start = time.monotonic()
    cause()

    def has_started():
        moved = [
            host for host in streams if testbed.log(host).count("connected to") > streams[host]
        ]
        address = owner(testbed, "h1")
        goes_on = moved == ["h1"] and address == owner(testbed, "h2")
        log = testbed.log(address)
        is_new = log.count("it is steered") > before[address]
        return "h1" in moved and is_steered(log, "0/a") and (is_new or goes_on)

    eventually(has_started, 30)
    return time.monotonic() - start


def restart(testbed, address):
    _start_switch(testbed, address)
    eventually(lambda: "shares" in testbed.log(address))


def cut_off(testbed, address, *, mend=False):
    """From its agents and from etcd, without a word to either."""
    rules = "add table inet cut; add chain inet cut c { type filter hook output priority 0; };"
    for match in (f"sport {address[-4:]}", f"dport {ETCD[address][-4:]}"):
        rules += f"add rule inet cut c tcp {match} drop;"
    assert not on(testbed, "core", "nft", "delete table inet cut" if mend else rules)


def signal_etcd(testbed, *, frozen):
    testbed.daemons["etcd"].send_signal(signal.SIGSTOP if frozen else signal.SIGCONT)


def _start_switch(testbed, address):
    flags = [f"--listen={address}", "--insecure", f"--etcd={ETCD[address]}"]
    flags += [f"--topology={testbed.folder}/topology.toml", f"--state={testbed.folder}/{address}.d"]
    _start(testbed, address, [*MLCC, "switch", *flags])


def _start(testbed, name, command):
    with (testbed.folder / f"{name}.log").open("w") as log:
        testbed.daemons[name] = testbed.popen("core", command, stdout=log, stderr=subprocess.STDOUT)
