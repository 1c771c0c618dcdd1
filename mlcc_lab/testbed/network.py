"""Builds a scenario's network from namespaces, veth pairs and token buckets.

    h1 eth0 ---- r1 ---- core ---- r2 ---- eth0 h4        every link is limited at both ends
       ctl0 ------------ core ------------ ctl0           unlimited, for the switch and claims

With parallel paths, spines s1, s2 and so on stand beside the core, which is then the first of them.
With rails, each further NIC has a rack switch of its own, such as r1e1.

Racks and the core route rather than bridge. A bridged packet would still count against its socket,
and a full switch queue would then push back on the sender, where a real one drops.
"""

import subprocess
from collections import defaultdict

from mlcc.model import UserError
from mlcc_workloads.scenarios import Network

CORE = "core"
SWITCH_ADDRESS = "10.79.0.1"
MAX_HOSTS = 200

BURST_S = 0.001
"""A token bucket must hold what a late timer lets pile up, or the link falls short of its rate."""
MIN_BURST = 140_000
"""Two 64 KB segments with their headers. With less, tbf would cut segments up, at great cost."""
QUEUE_S = 0.02
"""A deep buffer: Cubic fills the link behind it, and seldom loses a packet."""
MIN_BUFFER = 70_000
"""One 64 KB segment with its headers."""


ROCE_MTU = 4200
"""For RoCE's largest packets, as on real fabrics."""

ROCE_BURST, LOSSLESS_QUEUE, OTHER_QUEUE = 20_000, 16_000_000, 190_000
"""Guests are slow, so their links are. A queue so deep that it drops nothing stands in for PFC."""

HASHED_FIELDS = 0x3F
"""Addresses, protocol, flow label and ports. By default Linux would reuse the sending socket's own
hash, which no real switch can see."""


def address_of(host: str, nic: int = 0) -> str:
    return f"{_subnets(host, nic)[0]}.2"


def address6_of(host: str, nic: int = 0) -> str:
    return f"{_subnets(host, nic)[1]}::2"


def _subnets(host: str, nic: int) -> tuple[str, str]:
    v4, v6 = _prefixes(nic)
    return f"{v4}.{host[1:]}", f"{v6}:{host[1:]}"


def _prefixes(nic: int) -> tuple[str, str]:
    return (f"10.{100 + nic}", f"fd{nic:02x}") if nic else ("10.77", "fd77")


def build_network(
    network: Network, prefix: str, kernel_control: str | None, *, shaped: bool = True
) -> None:
    """Namespace names are `prefix` and a node's name. `kernel_control` is set on hosts' routes."""
    racks = network.hosts_by_rack()
    spines = [CORE, *(f"s{number}" for number in range(2, network.paths + 1))]
    leaves = {_leaf(network, rack, nic): None for nic in range(network.nics) for rack in racks}
    nodes = [*spines, *leaves, *network.host_names]
    links: list[str] = []
    ip: dict[str, list[str]] = {node: ["link set lo up"] for node in nodes}
    tc: dict[str, list[str]] = defaultdict(list)

    def join(*ends: tuple[str, str], rate: float | None, v4: str, v6: str) -> None:
        """The first end gets address 1 of each subnet, and the second address 2."""
        (a, a_device), (b, b_device) = ends
        links.append(
            f"link add {a_device} netns {prefix}{a} type veth "
            f"peer name {b_device} netns {prefix}{b}"
        )
        for number, (node, device) in enumerate(ends, start=1):
            ip[node] += [
                f"link set {device} addrgenmode none",
                f"address add {v4}.{number}/24 dev {device}",
                f"address add {v6}::{number}/64 dev {device} nodad",
                f"address add fe80::{number}/64 dev {device} nodad",
                f"link set {device} up" + f" mtu {ROCE_MTU}" * network.rdma,
            ]
            if rate is not None and shaped and network.rdma:
                tc[node] += _roce_shaping(device, rate)
            elif rate is not None and shaped:
                burst, limit = _bucket(rate)
                if network.buffer and not device.startswith("eth"):
                    limit = max(network.buffer, MIN_BUFFER)
                tc[node] += _shaping(device, rate, burst, min(limit, 2**31), network.classes)

    def route(node: str, to: tuple[str, str], via: tuple[str, str], options: str = "") -> None:
        ip[node] += [f"route add {t} via {v} {options}" for t, v in zip(to, via, strict=True)]

    everywhere = ("0.0.0.0/0", "::/0")
    ip[CORE].append(f"address add {SWITCH_ADDRESS}/32 dev lo")
    towards: dict[tuple[str, str], tuple[str, str]] = {}  # from a spine, the address of a leaf
    for i, leaf in enumerate(leaves, start=1):
        hops = []
        for k, spine in enumerate(spines):
            up4, up6 = (
                (f"10.{130 + k}.{i}", f"fd75:{k:x}:{i}") if k else (f"10.76.{i}", f"fd76:{i}")
            )
            ends = (spine, f"to-{leaf}"), (leaf, f"uplink{k + 1}" if k else "uplink")
            join(*ends, rate=network.uplink, v4=up4, v6=up6)
            towards[spine, leaf] = f"{up4}.2", f"{up6}::2"
            hops.append((f"{up4}.1", f"{up6}::1"))
        for to, own in zip(everywhere, zip(*hops, strict=True), strict=True):
            ip[leaf].append(f"route add {to} " + " ".join(f"nexthop via {hop}" for hop in own))
        ip[leaf].append(f"route add {SWITCH_ADDRESS} via {hops[0][0]}")
    # A spine answers probes from one address, as one does whose ports have none of their own.
    names = {spine: (f"10.75.0.{k}", f"fd75::{k}") for k, spine in enumerate(spines, start=1)}
    for spine, (v4, v6) in names.items():
        ip[spine] += [f"address add {v4}/32 dev lo", f"address add {v6}/128 dev lo nodad"]
    congctl = f"congctl {kernel_control}" if kernel_control else ""
    for rack, host, nic in (
        (r, h, n) for r in racks for h in racks[r] for n in range(network.nics)
    ):
        leaf, (v4, v6) = _leaf(network, rack, nic), _subnets(host, nic)
        ends = (leaf, f"to-{host}e{nic}" if nic else f"to-{host}"), (host, f"eth{nic}")
        join(*ends, rate=network.link, v4=v4, v6=v6)
        own = (f"{_prefixes(nic)[0]}.0.0/16", f"{_prefixes(nic)[1]}::/16") if nic else everywhere
        route(host, own, (f"{v4}.1", f"{v6}::1"), congctl)
        for spine in spines:
            for to, via, name in zip(
                (f"{v4}.0/24", f"{v6}::/64"), towards[spine, leaf], names[spine], strict=True
            ):
                ip[spine].append(f"route add {to} via {via}" + f" src {name}" * (network.paths > 1))
    for host in network.host_names:
        n = host[1:]
        join((CORE, f"to-{host}"), (host, "ctl0"), rate=None, v4=f"10.78.{n}", v6=f"fd78:{n}")
        if not network.shared_control:
            ip[host].append(f"route add {SWITCH_ADDRESS} via 10.78.{n}.1")
            ip[host].append(f"route add 10.78.0.0/16 via 10.78.{n}.1")

    run_batch(["ip", "-batch", "-"], [*(f"netns add {prefix}{node}" for node in nodes), *links])
    for node in nodes:
        run_batch(["ip", "-n", prefix + node, "-batch", "-"], ip[node])
        if tc[node]:
            run_batch(["tc", "-n", prefix + node, "-batch", "-"], tc[node])
    settings = {"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1}
    if network.paths > 1:
        settings |= {"ipv4/fib_multipath_hash_seed": network.hash_seed, "ipv4/icmp_ratemask": 0}
        settings |= {"ipv6/icmp/ratemask": 0, "ipv4/conf/all/rp_filter": 0}
        for version in ("ipv4", "ipv6"):
            settings[f"{version}/fib_multipath_hash_policy"] = 3
            settings[f"{version}/fib_multipath_hash_fields"] = HASHED_FIELDS
    for node in (*spines, *leaves):
        script = [f"echo {value} >/proc/sys/net/{name}" for name, value in settings.items()]
        run_batch(["ip", "netns", "exec", prefix + node, "sh", "-e"], script)
    for rack in leaves if network.loss else ():
        dropped = f"numgen random mod 1000000 < {max(1, round(network.loss * 1e6))}"
        rules = [
            "add table inet mlcc",
            "add chain inet mlcc loss { type filter hook forward priority 0; }",
            f'add rule inet mlcc loss oifname "to-h*" {dropped} drop',
        ]
        run_batch(["ip", "netns", "exec", prefix + rack, "nft", "--file", "-"], rules)


def set_rate(ports: list[tuple[str, str]], rate: float) -> None:
    """Changes ports that have one deep queue. Each is a namespace and a device."""
    for namespace, device in ports:
        [command] = _shaping(device, rate, *_bucket(rate), ())
        run_batch(["tc", "-n", namespace, "-batch", "-"], [command.replace(" add ", " change ")])


def _leaf(network: Network, rack: str, nic: int) -> str:
    return f"{rack}e{nic}" if nic and network.rails else rack


def _bucket(rate: float) -> tuple[int, int]:
    """The bytes that a port lets through at once, and that a deep queue holds."""
    burst = round(max(rate * BURST_S, MIN_BURST))
    return burst, round(rate * QUEUE_S) + burst


def _shaping(
    device: str, rate: float, burst: int, limit: int, classes: tuple[int, ...]
) -> list[str]:
    """The tc commands for one port. Each of its queues holds `limit` bytes."""
    on, bits = f"add dev {device}", f"{rate * 8:.0f}"
    if not classes:
        return [f"qdisc {on} root tbf rate {bits} burst {burst} limit {limit}"]
    # HTB stands in for the prio qdisc, which not every kernel has. Its classes have next to no
    # rate of their own, so they live on what they borrow, and that is lent in strict order.
    ceiling = f"ceil {bits} cburst {burst} quantum {MIN_BUFFER}"
    commands = [
        f"qdisc {on} root handle 1: htb default 1{len(classes) - 1}",
        f"class {on} parent 1: classid 1:1 htb rate {bits} burst {burst} {ceiling}",
    ]
    for i, dscp in enumerate(classes):
        into_class = f"{dscp << 2:#x} 0xfc flowid 1:1{i}"
        commands += [
            f"class {on} parent 1:1 classid 1:1{i} htb rate 1kbit burst 1 prio {i} {ceiling}",
            f"qdisc {on} parent 1:1{i} bfifo limit {limit}",
            f"filter {on} prio 1 protocol ip u32 match ip dsfield {into_class}",
            f"filter {on} prio 2 protocol ipv6 u32 match ip6 priority {into_class}",
        ]
    return commands


def _roce_shaping(device: str, rate: float) -> list[str]:
    """As on real fabrics, RoCE has one queue and the rest another, and they get even shares."""
    on, bits = f"add dev {device}", f"{rate * 8:.0f}"
    burst = f"burst {ROCE_BURST} cburst {ROCE_BURST} quantum {ROCE_BURST}"
    return [
        f"qdisc {on} root handle 1: htb default 3",
        f"class {on} parent 1: classid 1:1 htb rate {bits} {burst}",
        f"class {on} parent 1:1 classid 1:2 htb rate 1kbit ceil {bits} {burst}",
        f"class {on} parent 1:1 classid 1:3 htb rate 1kbit ceil {bits} {burst}",
        f"qdisc {on} parent 1:2 bfifo limit {LOSSLESS_QUEUE}",
        f"qdisc {on} parent 1:3 bfifo limit {OTHER_QUEUE}",
        f"filter {on} protocol ip u32 match ip protocol 17 0xff flowid 1:2",
    ]


def run_batch(command: list[str], lines: list[str]) -> None:
    done = subprocess.run(command, input="\n".join(lines) + "\n", capture_output=True, text=True)
    if done.returncode:
        why = " ".join(done.stderr.split())
        raise UserError(f"cannot build the testbed: `{' '.join(command)}`: {why}; see mlcc doctor")
