"""Network namespaces on h1 and h2, wired as container runtimes wire theirs."""

import subprocess

from pairs import HOSTS, PEER, PORTS

from mlcc_lab.testbed import address_of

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
