"""What both datapaths must do, on this machine's kernel and in the guests."""

import os
import resource
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from statistics import median

import pytest
from rig import (
    RATE,
    RETRANSMISSIONS,
    SSTHRESH,
    UNACKED,
    Agent,
    Recorder,
    Stream,
    abort,
    connect,
    eventually,
    inside,
    run,
    tcp_info,
)
from yardstick import assert_paced_at

from ccp_agent import ProgramError, Report
from ccp_agent.native import DatapathError
from mlcc_lab.testbed import address6_of, address_of

pytestmark = pytest.mark.kernel

SLOW = 50_000
MEASURING = """
    (def (Report (volatile acked 0) (volatile acks 0) (volatile out 0) (volatile in 0) (rtt 0)))
    (when true
        (:= Report.acked (+ Report.acked Ack.bytes_acked))
        (:= Report.acks (+ Report.acks 1))
        (:= Report.out (+ Report.out Flow.rate_outgoing))
        (:= Report.in (+ Report.in Flow.rate_incoming))
        (:= Report.rtt Flow.rtt_sample_us)
        (fallthrough))
    (when (> Micros 200000)
        (:= Micros 0)
        (report))
"""


@contextmanager
def paced(testbed, datapath, rate=RATE, *, source=MEASURING, ipv6=False):
    algorithm = Recorder(source, [("Rate", rate)])
    with (
        Agent(testbed, datapath, algorithm) as agent,
        Stream(testbed, agent.control, ipv6=ipv6) as stream,
    ):
        eventually(lambda: stream.pacing_rate == rate)
        yield agent, stream, algorithm.flow_of(stream)


def on_links(testbed, *command):
    for node, device in [("h1", "eth0"), ("r1", "to-h1"), ("r1", "to-h2"), ("h2", "eth0")]:
        words = [device if word == "DEVICE" else word for word in command]
        run(words[0], "-n", testbed.namespace(node), *words[1:], check=True)


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_a_granted_rate_is_met(testbed, datapath, ipv6):
    with paced(testbed, datapath, ipv6=ipv6) as (_, stream, flow):
        assert_paced_at(testbed, stream, RATE)
        address = address6_of if ipv6 else address_of
        assert flow.info.local == (ip_address(address("h1")), stream.port)
        assert flow.info.remote == (ip_address(address("h2")), stream.far.getsockname()[1])

        flow.datapath.update_field("Rate", RATE // 2)  # from another thread than the agent's
        assert_paced_at(testbed, stream, RATE // 2)


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_reported_rates_are_true(testbed, datapath, mtu):
    on_links(testbed, "ip", "link", "set", "DEVICE", "mtu", mtu)
    try:
        with paced(testbed, datapath) as (_, stream, flow):
            truth = stream.throughput(3, 0.9)
            reports = flow.reports[1:]
    finally:
        on_links(testbed, "ip", "link", "set", "DEVICE", "mtu", 1500)
    assert flow.info.mss > mtu - 100
    assert median(r.out / r.acks for r in reports) == pytest.approx(truth, rel=0.05)
    assert median(getattr(r, "in") / r.acks for r in reports) == pytest.approx(truth, rel=0.05)


def test_an_outgoing_connection_is_announced_once(testbed, datapath):
    algorithm = Recorder(MEASURING)
    with Agent(testbed, datapath, algorithm) as agent, Stream(testbed, agent.control) as stream:
        eventually(lambda: algorithm.flow_of(stream).reports)
        assert algorithm.announced == [stream.port]


def test_a_rate_beyond_32_bits_is_not_truncated(testbed, datapath):
    rate = 2**32 + 50_000
    with paced(testbed, datapath, rate) as (_, stream, _):
        assert stream.throughput(1) > RATE
        assert stream.pacing_rate == rate


def test_a_window_from_the_program_is_obeyed_but_never_below_two_packets(testbed, datapath):
    source = """
        (def (Report (volatile most 0)) (window 14480))
        (when true
            (:= Cwnd window)
            (:= Report.most (max Report.most Flow.packets_in_flight))
            (fallthrough))
        (when (> Micros 50000) (:= Micros 0) (report))
    """
    with paced(testbed, datapath, 2**33, source=source) as (_, stream, flow):
        for window, packets in [(7 * flow.info.mss, 7), (1, 2)]:
            flow.datapath.update_field("window", window)
            eventually(lambda packets=packets: stream.cwnd == packets)
            assert stream.throughput(1, 0.1) > 0


def test_a_paced_flow_fills_its_window_while_no_ack_comes(testbed, datapath):
    source = "(def (Report (n 0))) (when true (:= Cwnd 58000))"  # 40 packets
    route = ["ip", "-n", testbed.namespace("h2"), "route"]
    with paced(testbed, datapath, 600_000, source=source) as (_, stream, _):
        eventually(lambda: stream.acked > 300_000)  # and the receiver's window has opened
        run(*route, "add", "blackhole", address_of("h1"), check=True)
        try:
            eventually(lambda: tcp_info(stream.near, RETRANSMISSIONS) > 1)
            assert 20 < tcp_info(stream.near, UNACKED) <= 41  # a loss probe is one more
        finally:
            run(*route, "del", "blackhole", address_of("h1"), check=True)


def test_flows_fall_back_while_the_agent_is_frozen(testbed, datapath):
    with paced(testbed, datapath, SLOW) as (agent, stream, _):
        agent.freeze()
        eventually(lambda: stream.pacing_rate != SLOW)
        assert stream.throughput(1) > RATE
        agent.thaw()
        eventually(lambda: stream.pacing_rate == SLOW)


def test_a_released_flow_falls_back(testbed, datapath):
    with paced(testbed, datapath, SLOW) as (_, stream, flow):
        flow.datapath.release()
        assert stream.throughput(1) > RATE


def test_a_faulting_program_does_not_stop_its_flow(testbed, datapath):
    source = "(def (Report (zero 0))) (when true (:= Rate 1) (:= Cwnd (/ 1 Report.zero)))"
    with paced(testbed, datapath, source=source) as (_, stream, _):
        assert stream.throughput(3) > RATE / 2


def test_an_exception_costs_only_its_own_flow(testbed, datapath, caplog):
    algorithm = Recorder(MEASURING, [("Rate", SLOW)])
    with (
        Agent(testbed, datapath, algorithm) as agent,
        Stream(testbed, agent.control) as failing,
        Stream(testbed, agent.control) as sound,
    ):
        algorithm.flow_of(failing).on_report = lambda r: r.misspelt
        eventually(lambda: algorithm.flow_of(failing).closed)
        assert failing.throughput(1) > RATE
        assert sound.pacing_rate == SLOW
        assert not algorithm.flow_of(sound).closed
    assert "the report has no field 'misspelt'" in caplog.text


def test_a_bad_update_says_what_is_wrong(testbed, datapath):
    with paced(testbed, datapath) as (_, stream, flow):
        with pytest.raises(ProgramError, match=r'cannot set "Report\.rtt"'):
            flow.datapath.update_fields([("Rate", 1), ("Report.rtt", 1)])
        with pytest.raises(ProgramError, match="cannot set Rate to -1"):
            flow.datapath.update_field("Rate", -1)
        with pytest.raises(ProgramError, match="no program 'other'"):
            flow.datapath.set_program("other")
        assert stream.pacing_rate == RATE


def test_a_wait_frees_other_threads_and_ends_on_ctrl_c(testbed, datapath):
    transport = Agent(testbed, datapath, Recorder(MEASURING)).transport
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            while True:
                transport.receive()
    finally:
        signal.signal(signal.SIGINT, previous)
        transport.close()
    with pytest.raises(DatapathError, match="closed"):
        transport.receive(0)


def test_five_thousand_flows_come_and_go(testbed, datapath):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 11000), max(limits[1], 11000)))
    algorithm = Recorder("(def (Report (n 0))) (when (== Report.n 0) (:= Report.n 1) (report))")
    with Agent(testbed, datapath, algorithm) as agent:
        pairs = connect(testbed, agent.control, count=5000)
        flows = algorithm.flows

        def all_have_reported():
            for near, _ in pairs:
                flow = flows.get(near.getsockname()[1])
                if not (flow and flow.reports):
                    near.send(b"x")
            return len(flows) == 5000 and all(flow.reports for flow in list(flows.values()))

        eventually(all_have_reported, within_s=90)
        assert len({flow.info.sock_id for flow in flows.values()}) == 5000
        abort(*(end for pair in pairs for end in pair))
        eventually(lambda: all(flow.closed for flow in flows.values()), within_s=60)


def test_updates_race_with_connections_that_open_and_close(testbed, datapath, two_cpus):
    algorithm = Recorder(MEASURING)
    done = threading.Event()

    def update_all():
        while not done.wait(0.001):
            for flow in list(algorithm.flows.values())[-20:]:
                flow.datapath.update_fields([("Rate", RATE), ("Cwnd", 30_000)])
                flow.datapath.set_program("only")

    with Agent(testbed, datapath, algorithm) as agent, ThreadPoolExecutor() as pool:
        updater = pool.submit(update_all)
        try:
            for _ in range(20):
                for near, far in connect(testbed, agent.control, count=10):
                    near.sendall(b"intact" * 1000)
                    assert far.recv(6000, socket.MSG_WAITALL) == b"intact" * 1000
                    abort(near, far)
        finally:
            done.set()
        updater.result()
        assert len(algorithm.flows) > 150  # a port may come twice
        eventually(lambda: all(flow.closed for flow in algorithm.flows.values()))


@contextmanager
def fallback_behind(netem, testbed, datapath):
    """Yields the name of a datapath that is loaded, but that no agent serves."""
    agent = Agent(testbed, datapath, Recorder(MEASURING))
    agent.transport.renew_lease(0)
    qdisc = ["tc", "-n", testbed.namespace("r1"), "qdisc"]
    run(*qdisc, "add", "dev", "to-h2", "root", "netem", *netem.split(), check=True)
    try:
        yield agent.control
    finally:
        run(*qdisc, "del", "dev", "to-h2", "root")
        agent.transport.close()


@pytest.mark.guest
def test_with_no_agent_it_keeps_up_with_cubic(testbed, datapath):
    throughput = {}
    with fallback_behind("rate 100mbit delay 10ms limit 200", testbed, datapath) as fallback:
        for control in ("cubic", fallback):
            with Stream(testbed, control) as stream:
                time.sleep(1)
                throughput[control] = stream.throughput(5, 0.6)
    print(f"{throughput[fallback] * 8e-6:.1f} Mbit/s; Cubic {throughput['cubic'] * 8e-6:.1f}")
    assert throughput[fallback] >= 0.9 * throughput["cubic"]


@pytest.mark.guest
def test_a_queue_that_never_drops_ends_slow_start(testbed, datapath):
    with (
        fallback_behind(f"rate {RATE * 8}bit limit 100000", testbed, datapath) as fallback,
        Stream(testbed, fallback) as stream,
    ):
        eventually(lambda: tcp_info(stream.near, SSTHRESH) < 100_000)
        assert tcp_info(stream.near, RETRANSMISSIONS) == 0


def test_a_full_report_buffer_is_counted_and_loses_no_bytes(testbed, datapath):
    source = """
        (def (Report (volatile acked 0)))
        (when true (:= Report.acked (+ Report.acked Ack.bytes_acked)) (report))
    """
    algorithm = Recorder(source, [("Cwnd", 3000)])  # many ACKs
    with Agent(testbed, datapath, algorithm) as agent:
        [(near, far)] = connect(testbed, agent.control)
        flow, sent = eventually(lambda: algorithm.flows.get(near.getsockname()[1])), 0

        def send():
            nonlocal sent
            near.sendall(bytes(60_000))
            sent += len(far.recv(60_000, socket.MSG_WAITALL))

        agent.freeze()
        if datapath == "netlink":  # a guest takes most of a minute to fill the usual buffer
            with socket.socket(fileno=os.dup(agent.transport.fileno())) as link:
                link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 100_000)
        agent.transport.renew_lease(170)  # so that reports keep coming, unread
        while dropped_by_netlink(testbed) + agent.transport.counters().get("lost_messages", 0) < 9:
            send()
        while events := agent.transport.receive(0):
            flow.reports += [Report(acked=event.values[0]) for event in events]
        agent.thaw()
        send()
        eventually(lambda: sum(report.acked for report in flow.reports) == sent)
        assert sum(agent.transport.counters().values()) > 0
        abort(near, far)


def dropped_by_netlink(testbed):
    with inside(testbed, "h1"):
        sockets = Path("/proc/thread-self/net/netlink").read_text().splitlines()[1:]
    return sum(int(line.split()[8]) for line in sockets)
