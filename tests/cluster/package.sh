#!/bin/sh
# Runs in the guest of test_package.py, beside the package and the README's two commands.
set -eux
cd /root
trap 'status=$?; journalctl -u "mlcc-*" --no-pager; echo "guest status $status"; poweroff -f' EXIT

eventually() {
	timeout 120 sh -c "until $1; do sleep 1; done"
}

control_is() {
	eventually "ss -Hti state established dport = :9000 | grep -qw $1"
}

ip netns add peer
ip link add eth0 up type veth peer name eth0 netns peer
ip address add 10.0.0.1/24 dev eth0
ip -n peer address add 10.0.0.2/24 dev eth0
ip -n peer link set eth0 up
tc qdisc add dev eth0 root tbf rate 8mbit burst 64k limit 128k
echo reno >/proc/sys/net/ipv4/tcp_congestion_control
ip netns exec peer busybox nc -l -p 9000 -e sh -c 'cat >/dev/null' &
eventually "ss -N peer -Hlt | grep -q 9000"
systemd-run --unit train-llm --uid nobody bash -c 'exec cat /dev/zero >/dev/tcp/10.0.0.2/9000'
control_is reno
controls=$(cat /proc/sys/net/ipv4/tcp_available_congestion_control)

sh -e install
mlcc certs /etc/mlcc guest
cat >/etc/mlcc/mlcc.toml <<END
[agent]
host = "guest"
tls = "/etc/mlcc/hosts/guest"
jobs = "train-*"
[status]
tls = "/etc/mlcc/operator"
END
systemctl enable --now mlcc-switch
sh -e enable
eventually "mlcc status | grep -q train-llm"
grep -qw mlcc /proc/sys/net/ipv4/tcp_available_congestion_control
control_is reno # a lone job is not steered
mlcc weight train-llm 2

before=$(systemctl show --value -p MainPID mlcc-agent)
dpkg --install mlcc_*.deb
[ "$(systemctl show --value -p MainPID mlcc-agent)" != "$before" ]
eventually "mlcc status --json | grep -q '\"weight\": 2'"
control_is reno

dpkg --purge mlcc
control_is reno
systemctl is-active train-llm
[ -z "$(find /opt /run /usr/bin /lib/systemd /etc/systemd /var/lib -iname '*mlcc*' ! -path '*/journal/*')" ]
[ "$(cat /proc/sys/net/ipv4/tcp_available_congestion_control)" = "$controls" ]
