"""The verbs library against a model of a device, and the agent's end of its page."""

import asyncio
import json
import mmap
import os
import random
import socket
import threading
import time
from contextlib import closing, contextmanager
from ipaddress import ip_address

import pytest
from guests import sh
from rig import eventually
from verbs_programs import (
    LIBRARY,
    build_ordering,
    build_posting,
    page_memory,
    post_once,
    posting,
    said,
)

from ccp_agent.progress import JobMonitor
from ccp_agent.rdma import JobBursts, Page, Span, page, server
from ccp_agent.rdma.page import MIN_SILENCE_S
from mlcc.model import lossless_class
from mlcc.rpc import phases_to_wire, span_to_wire, switch_pb2
from switch_emulator.server.messages import read_measures, read_report


def test_no_program_can_tell_that_its_sends_are_deferred(tmp_path):
    seen = json.loads(sh(build_ordering(tmp_path), 1000, env={"ASAN_OPTIONS": "detect_leaks=0"}))
    assert seen["held"] > 100_000 and seen["refusals"] > 10_000
    assert seen["in front"] == pytest.approx(10_000, rel=0.01)
    assert seen["behind"] == pytest.approx(10_000 / 16, rel=0.15)


@pytest.mark.parametrize("manner", ["links", "opens", "plugin"])
@pytest.mark.parametrize(
    ("version", "copies", "is_wrapped"),
    [("IBVERBS_1.1", 1, True), ("IBVERBS_1.1", 2, True), ("IBVERBS_2.0", 1, False)],
)
def test_it_stands_before_any_library_that_it_knows(tmp_path, manner, version, copies, is_wrapped):
    sh("cp", LIBRARY, tmp_path / "copy.so")
    preload = " ".join([LIBRARY, f"{tmp_path}/copy.so"][:copies])
    with posting(
        build_posting(tmp_path, manner, version), "classic", 99, 64, preload=preload
    ) as job:
        assert said(job) == {"is_wrapped": is_wrapped, "traffic_class": 0, "label": 0}
        assert post_once(job)["post_ns"] > 0


def test_other_libraries_still_find_the_next_definition_after_their_own(tmp_path):
    source = """#define _GNU_SOURCE
        #include <dlfcn.h>
        int main(void) { return dlvsym(dlopen("libb.so", RTLD_NOW), "next", "V") == 0
            || ((void *(*)(void))dlsym(dlopen("liba.so", RTLD_NOW), "next"))() == 0; }"""
    library = "#define _GNU_SOURCE\n#include <dlfcn.h>\n"
    library += 'void *next(void) { return dlvsym(RTLD_NEXT, "next", "V"); }'
    (tmp_path / "versions").write_text("V { global: *; };")
    flags = ["-shared", "-fPIC", "-Wl,--version-script=versions,--no-as-needed", "-L.", "-xc", "-"]
    sh("cc", *flags, "-o", "libb.so", input=library, cwd=tmp_path)
    sh("cc", *flags, "-lb", "-o", "liba.so", input=library, cwd=tmp_path)
    sh("cc", "-xc", "-", input=source, cwd=tmp_path)
    assert sh(tmp_path / "a.out", env={"LD_PRELOAD": LIBRARY, "LD_LIBRARY_PATH": tmp_path}) == ""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_posting(tmp_path_factory.mktemp("posting"))


@contextmanager
def attached(program, folder, *arguments, lossless=(), dscp=0, has_paths=False):
    """The test plays the agent. Yields the job, its socket and its page."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "agent"))
        listener.listen()
        with (
            posting(program, *arguments, socket=folder / "agent") as job,
            listener.accept()[0] as peer,
            closing(server._open_page(job.pid, peer.recv(99))) as own,
        ):
            own.renew(time.monotonic() + 1, lossless, dscp, has_paths)
            peer.send(b"\0")
            yield job, peer, own


@pytest.mark.parametrize("calls", ["classic", "extended", "mlx5"])
def test_the_agent_reads_each_peers_bytes_and_the_bursts(program, tmp_path, calls):
    with attached(program, tmp_path, calls, 100_000, 32) as (job, _, own):
        said(job)
        pushed, pulled = own.read_lanes(time.monotonic())
        bursts = JobBursts(time.monotonic())
        for _ in range(3):
            time.sleep(0.01)
            post_once(job)
        now = time.monotonic()
        positions = {position for _, _, position in bursts.add(now, own.read_spans(now))}
        assert positions >= {0, 3_200_000, 6_400_000} and bursts.position == 9_600_000
        assert own.read_lanes(now) == [pushed] and pulled.pulls
        assert (pushed.local, pushed.remote) == (ip_address("10.0.0.1"), ip_address("10.0.0.2"))
        assert (pushed.port, pushed.mtu, pushed.is_busy) == ("model0/1", 2048, False)
        assert pushed.posted == pushed.completed == 9_600_000


def test_credits_never_add_up_to_a_burst(program, tmp_path):
    with attached(program, tmp_path, "classic", 64, 4096) as (job, _, own):
        said(job)
        post_once(job)
        assert [lane.posted for lane in own.read_lanes(time.monotonic())] == [0, 0]
        assert len(own.read_spans(time.monotonic())) == 1


@pytest.mark.parametrize(("own_label", "labels", "given"), [(0, [7], 7), (0, [], 0), (5, [7], 5)])
def test_a_queue_pair_gets_the_agents_label_unless_it_has_one(
    program, tmp_path, own_label, labels, given
):
    with attached(program, tmp_path, "classic", 0, 0, 0, own_label, has_paths=True) as ends:
        job, _, own = ends
        lane, *_ = eventually(lambda: own.read_lanes(time.monotonic()))
        own.set_labels(lane, labels)
        assert said(job)["label"] == given
        assert own.has_taken_labels(lane) == (given == 7)


@pytest.mark.parametrize(("data_class", "given"), [("", 104), ("104", 136)])
def test_nccls_credits_keep_their_own_class(program, tmp_path, monkeypatch, data_class, given):
    monkeypatch.setenv("NCCL_IB_FIFO_TC", "104")
    monkeypatch.setenv("NCCL_IB_TC", data_class)
    with attached(program, tmp_path, "classic", 0, 0, 104, lossless=[34, 26], dscp=34) as (job, *_):
        assert said(job)["traffic_class"] == given


@pytest.mark.parametrize(
    ("lossless", "dscp", "own", "given"),
    [
        ([34, 26], 34, 0, 34 << 2),
        ([34, 26], 34, 26 << 2 | 2, 34 << 2 | 2),
        ([34, 26], 26, 40 << 2, 40 << 2),
        ([26], 34, 0, 0),
        ([], 0, 106, 106),
    ],
)
def test_a_queue_pair_gets_only_a_listed_class(program, tmp_path, lossless, dscp, own, given):
    with attached(program, tmp_path, "classic", 0, 0, own, lossless=lossless, dscp=dscp) as (
        job,
        *_,
    ):
        assert said(job)["traffic_class"] == given


def test_each_doubling_of_a_weight_is_worth_a_class():
    weights = [0.1, 1, 1.9, 2, 4, 1000]
    assert [lossless_class([42, 34, 26], weight) for weight in weights] == [26] * 3 + [34, 42, 42]


def test_processes_that_overlap_make_one_burst():
    bursts = JobBursts(0.0)
    first = [Span(0, 0, 0), Span(1, 2, 100), Span(5, 6, 10)]
    second = [Span(0, 0, 0), Span(1.5, 3, 200)]
    found = (0, 2 * MIN_SILENCE_S, 0)
    assert list(bursts.add(6, first + second)) == [found, (1, 1, 0), (5, 2, 300)]
    assert list(bursts.add(9, [Span(5, 8, 20), Span(1.5, 3, 0), Span(7, 8.5, 5)])) == []
    assert bursts.position == 335


def test_a_job_that_is_found_sending_and_never_pauses_is_reported():
    bursts, monitor = JobBursts(5.0), JobMonitor()
    [burst] = bursts.add(6, [Span(1, 6, 100)])
    monitor.start_burst(*burst)
    assert burst[0] == 5 and monitor.take_report(6) == (None, 0)
    assert not list(bursts.add(7, [Span(1, 7, 100)]))


@pytest.mark.parametrize("seed", range(10))
def test_whatever_a_page_holds_the_switch_takes_the_report(seed):
    rng, fd, now = random.Random(seed), page_memory(), 100.0
    own, words = Page(fd, now), memoryview(mmap.mmap(fd, page.SIZE)).cast("Q")
    bursts, monitor = JobBursts(now), JobMonitor()
    for _ in range(100):
        now += 0.05
        for at in [*range(1, 6), *range(16, 80), *range(len(words) - 768, len(words))]:
            near = [int((now - rng.random() / 10) * 1e9), (words[at] + rng.randrange(99)) % 2**64]
            words[at] = rng.choice([0, 2**64 - 1, rng.getrandbits(rng.randint(1, 64)), *near * 9])
        own.read_lanes(now)
        assert all(0 <= lane.completed <= page.MAX_RATE * (now - 99) for lane in own.lanes[:9])
        for burst in bursts.add(now, own.read_spans(now)):
            assert 100 <= burst[0] <= now
            monitor.start_burst(*burst)
        spans, samples = (list(map(span_to_wire, each)) for each in monitor.spans.take())
        phases = phases_to_wire(monitor.phases)
        read_report(switch_pb2.JobReport(job="j", period=monitor.period_s, phases=phases), "h", {})
        read_measures(switch_pb2.JobReport(bursts=spans, samples=samples), 0, 0)
    assert len(own.lanes) <= page.MAX_LANES and bursts.position <= page.MAX_RATE * 5.1


def test_the_agent_takes_only_a_sealed_page_of_its_version(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(server, "SOCKETS", tmp_path)
    seen, stop = [], threading.Event()

    async def serve():
        serving = asyncio.create_task(server.serve_processes("a", seen.append, seen.remove))
        await asyncio.to_thread(stop.wait)
        serving.cancel()

    def offer(fd):
        with socket.socket(socket.AF_UNIX) as peer:
            eventually(lambda: not peer.connect_ex(str(server.socket_path("a"))))
            peer.send(b"\0" if fd is None else server.HELLO.pack(fd))
            return peer.recv(1)

    (thread := threading.Thread(target=asyncio.run, args=[serve()])).start()
    try:
        assert not any(map(offer, [None, os.pipe()[0], page_memory(name="other")]))
        assert not any(
            map(offer, [page_memory(seals=0), page_memory(size=4096), page_memory(version=1)])
        )
        assert offer(page_memory())
        eventually(lambda: not seen)
    finally:
        stop.set()
        thread.join()
    assert caplog.text.count("is not followed") == 6 and "restart the job" in caplog.text
