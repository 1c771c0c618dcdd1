"""Network namespaces on h1 and h2, wired as container runtimes wire theirs."""

import subprocess

from pairs import HOSTS, PEER, PORTS

from mlcc_lab.testbed import address_of
from mlcc_workloads.replay import REPLAYER

WIRINGS = ["bridge", "routed", "vxlan", "nat", "macvlan"]


def sh(testbed, node, script):
    assert testbed.popen(node, ["sh", "-ec", script]).wait() == 0, script


def subnet(host):
    return f"10.80.{host[1:]}"


def route_pods(testbed, *, vxlan=False):
    """Each host's pods can reach the other's."""
    for host in HOSTS:
        sh(testbed, host, "echo 1 >/proc/sys/net/ipv4/ip_forward")
        if not vxlan:
            sh(testbed, "r1", f"ip route add {subnet(host)}.0/24 via {address_of(host)}")
            continue
        peer = PEER[host]
        script = f"""
            ip link add vx0 type vxlan id 1 remote {address_of(peer)} dev eth0 dstport 8472
            ip address add 10.81.0.{host[1:]}/24 dev vx0
            ip link set vx0 up
            ip route add {subnet(peer)}.0/24 via 10.81.0.{peer[1:]}
        """
        sh(testbed, host, script)


def add_pod(testbed, host, number, wiring="bridge"):
    """Returns its name as a node of the testbed, and its address."""
    node, outer = f"p{number}{host}", f"veth{number}"
    namespace = testbed.namespace(node)
    subprocess.run(["ip", "netns", "add", namespace], check=True)
    network = address_of(host).rpartition(".")[0] if wiring == "macvlan" else subnet(host)
    address, gateway = f"{network}.{10 + number}", f"{network}.1"
    script = f"ip link add {outer} up type veth peer name eth0 netns {namespace}\n"
    if wiring == "macvlan":
        script = f"ip link add link eth0 name eth0 netns {namespace} type macvlan mode bridge"
    elif wiring == "routed":
        script += f"ip address add {gateway}/32 dev {outer}; ip route add {address} dev {outer}"
    else:
        script += f"""
            test -e /sys/class/net/br0 ||
                {{ ip link add br0 up type bridge; ip address add {gateway}/24 dev br0; }}
            ip link set {outer} master br0
        """
    sh(testbed, host, script)
    script = f"""
        ip link set eth0 up mtu {1450 if wiring == "vxlan" else 1500}
        ip address add {address}/24 dev eth0
        ip route add default via {gateway} congctl cubic
    """
    sh(testbed, node, script)
    return node, address


def pods_for_jobs(testbed, wiring):
    """By job and host, each rank's node, and the address at which it reaches the other."""
    route_pods(testbed, vxlan=wiring == "vxlan")
    pods = {
        (job, host): add_pod(testbed, host, number, wiring)
        for number, job in enumerate(PORTS)
        for host in HOSTS
    }
    if wiring != "nat":
        return {(job, host): (pods[job, host][0], pods[job, PEER[host]][1]) for job, host in pods}
    for host in HOSTS:
        published = [f"iif eth0 tcp dport {PORTS[j]} dnat to {pods[j, host][1]};" for j in PORTS]
        rules = f"""table ip nat {{
            chain coming {{ type nat hook prerouting priority -100; {" ".join(published)} }}
            chain going {{ type nat hook postrouting priority 100; oif eth0 masquerade; }}
        }}"""
        sh(testbed, host, f"echo '{rules}' | nft --file -")
    return {(job, host): (pods[job, host][0], address_of(PEER[host])) for job, host in pods}


def replay_in_pods(testbed, wiring):
    """Gives each host one pod, in which its replayers then run. Their jobs need `nics = [1]`."""
    racks = {h: rack for rack, hosts in testbed.network.hosts_by_rack().items() for h in hosts}
    for host in testbed.hosts:
        subprocess.run(["ip", "netns", "add", pod := testbed.namespace(f"p{host}")], check=True)
        own = address_of(host, 1).removesuffix(".2")
        script = f"""
            echo 1 >/proc/sys/net/ipv4/ip_forward
            ip link add br0 up type bridge
            ip address add {own}.1/24 dev br0
            ip link add veth0 up master br0 type veth peer name eth0 netns {pod}
        """
        if wiring == "vxlan":  # as flannel has it
            script += f"""
                ip link add vx0 up address 02:00:00:00:00:0{host[1:]} type vxlan id 1 dev eth0 \\
                    dstport 8472 local {address_of(host)} nolearning
                ip address add {own}.0/32 dev vx0
            """
        for peer in set(testbed.hosts) - {host} if wiring == "vxlan" else ():
            far, mac = address_of(peer, 1).removesuffix(".2"), f"02:00:00:00:00:0{peer[1:]}"
            script += f"""
                ip route add {far}.0/24 via {far}.0 dev vx0 onlink
                ip neighbour add {far}.0 lladdr {mac} dev vx0
                bridge fdb add {mac} dev vx0 dst {address_of(peer)}
            """
        sh(testbed, host, script)
        script = f"""
            ip link set eth0 up mtu {1450 if wiring == "vxlan" else 1500}
            ip address add {own}.2/24 dev eth0
            ip route add default via {own}.1 congctl cubic
        """
        sh(testbed, f"p{host}", script)
        spines = ["core", *(f"s{n}" for n in range(2, testbed.network.paths + 1))]
        for node in [] if wiring == "vxlan" else spines:
            like = f"$(ip route show {address_of(host).removesuffix('2')}0/24 | cut -d' ' -f2-)"
            sh(testbed, node, f"ip route add {own}.0/24 {like}")
        sh(testbed, racks[host], f"ip route add {own}.0/24 via {address_of(host)}")
    popen = testbed.popen
    testbed.popen = lambda node, command, **options: popen(
        f"p{node}" if command is REPLAYER else node, command, **options
    )
