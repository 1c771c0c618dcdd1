"""The switch's one HTTP application: what it serves where, to whom, and within which bounds."""

import asyncio
import re
import socket
import ssl
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress

import pytest
from aiohttp import web
from commands import complaint, output
from etcd import free_addresses
from switches import on_the_loop, running_switch

import mlcc.web
from mlcc.web import MAX_BODY_BYTES, MAX_CONNECTIONS, Service, serve_http

pytestmark = pytest.mark.timeout(60)

TOPOLOGY = 'link = "1Gbit"\nrack = [{name = "a", uplink = "1Gbit", hosts = ["h1", "h2", "h3"]}]'
ADVICE = "/slurm?count=1", b"h[1-3]"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "topology.toml").write_text(TOPOLOGY)
    return tmp_path


def serving(folder, *flags):
    return running_switch("--topology", folder / "topology.toml", *flags)


def at_one_address(address):
    return [f"--{flag}={address}" for flag in ("page", "advice", "metrics")]


def await_page(switch):
    next(line for line in switch.stderr if "the page is on" in line)


def code(address, path, body=None, certs=None, **headers):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    if certs:
        context.load_verify_locations(certs / "ca.pem")
        context.load_cert_chain(certs / "cert.pem", certs / "key.pem")
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    request = urllib.request.Request(f"http{'s' * bool(certs)}://{address}{path}", body, headers)
    try:
        with urllib.request.build_opener(*handlers).open(request) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code


def connect(address):
    return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=5)


def test_each_address_serves_only_what_was_asked_for(folder):
    page, advice, metrics = free_addresses(3)
    with serving(folder, f"--page={page}", f"--advice={advice}", f"--metrics={metrics}") as switch:
        await_page(switch)
        assert [code(page, "/"), code(page, "/metrics"), code(page, *ADVICE)] == [200, 404, 404]
        assert [code(advice, "/status.json"), code(advice, *ADVICE)] == [404, 200]
        for path in ("/metrics", "/", "/status.json"):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert opener.open(f"http://{metrics}{path}").read().startswith(b"# HELP mlcc_")
        assert code(advice, *ADVICE, Origin="https://elsewhere.example") == 403
        assert "cannot serve advice on" in complaint(
            "switch", "--listen=127.0.0.1:0", f"--advice={page}"
        )


def test_under_tls_each_certificate_has_its_rights(folder):
    output("certs", folder, "h1")
    [address] = free_addresses(1)
    with serving(folder, "--tls", folder / "switch", *at_one_address(address)) as switch:
        await_page(switch)
        for role, codes in [
            ("operator", [200, 200, 200]),
            ("hosts/h1", [200, 200, 403]),
            ("scheduler", [403, 403, 200]),
        ]:
            requests = [("/status.json",), ("/metrics",), ADVICE]
            assert [code(address, *each, certs=folder / role) for each in requests] == codes
        with pytest.raises(OSError):
            code(address, *ADVICE)
        for command in (["status"], ["savings"], ["place", "--count=1", "--free=h1"]):
            flags = "--switch", switch.address, "--tls", folder / "scheduler"
            assert "only ask for advice" in complaint(*command, *flags)


def test_metrics_on_their_own_address_need_no_certificate(folder):
    output("certs", folder)
    with serving(folder, "--tls", folder / "switch", "--metrics=127.0.0.1:0") as switch:
        address = re.search(r"metrics are on (\S+)", switch.stderr.readline())[1]
        assert code(address, "/metrics") == 200


def test_beyond_loopback_the_advice_needs_tls_or_leave():
    assert "--insecure" in complaint("switch", "--listen=127.0.0.1:0", "--advice=0.0.0.0:0")


@pytest.mark.parametrize("has_tls", [False, True])
def test_slow_and_bad_clients_block_nobody_and_leave_no_traceback(folder, has_tls):
    output("certs", folder)
    [address], certs = free_addresses(1), folder / "operator" if has_tls else None
    flags = [*at_one_address(address), *(["--tls", folder / "switch"] * has_tls)]
    post = b"POST /slurm?count=1 HTTP/1.1\r\nHost: localhost\r\n"
    beginnings = [b"", post, post + b"Content-Length: 9\r\n\r\nh", b"\x16\x03\x01", b"\0\r\n\r\n"]
    beginnings += [post + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", post + b"A: " + b"a" * 9999]
    with serving(folder, *flags) as switch, ExitStack() as stack:
        await_page(switch)
        oldest = stack.enter_context(connect(address))
        for beginning in beginnings * MAX_CONNECTIONS:
            stack.enter_context(connect(address)).sendall(beginning)
        with suppress(ConnectionResetError):
            assert oldest.recv(1) == b""
        for request in [("/",), ("/metrics",), ADVICE]:
            assert code(address, *request, certs=certs) == 200
        assert code(address, ADVICE[0], b" " * (MAX_BODY_BYTES + 1), certs) == 413
        switch.terminate()
        assert re.fullmatch(r".* INFO advised .*\n", log := switch.stderr.read()), log
        assert switch.wait() == 0


@on_the_loop
async def test_a_late_client_is_closed(monkeypatch):
    async def read(request):
        return web.Response(body=await request.read())

    monkeypatch.setattr(mlcc.web, "HEADERS_S", 0.2)
    monkeypatch.setattr(mlcc.web, "ANSWER_S", 0.2)
    with serve_http([Service("echo", "127.0.0.1:0", [web.post("/", read)])]) as addresses:
        for beginning in (b"", b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"):
            reader, writer = await asyncio.open_connection(sock=connect(addresses["echo"]))
            writer.write(beginning)
            assert await reader.read() == b""
            writer.close()
