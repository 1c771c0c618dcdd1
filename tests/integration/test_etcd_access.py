"""A switch on a real etcd that has authentication, and lets it use only /mlcc/."""

import asyncio
import subprocess
from contextlib import contextmanager

import grpc
import pytest
from aetcd import rpc
from commands import complaint, output
from etcd import free_addresses, running_etcd
from switches import advantage, on_the_loop, running_switch, two_senders, until

from mlcc.client import fetch

pytestmark = pytest.mark.timeout(60)

PASSWORD = "pass: wörd"


def require_authentication(channel):
    auth = rpc.AuthStub(channel)
    for name in ("root", "mlcc"):
        auth.UserAdd(rpc.AuthUserAddRequest(name=name, password=PASSWORD), wait_for_ready=True)
        auth.RoleAdd(rpc.AuthRoleAddRequest(name=name))
        auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user=name, role=name))
    prefix = rpc.Permission(permType="READWRITE", key=b"/mlcc/", range_end=b"/mlcc0")
    auth.RoleGrantPermission(rpc.AuthRoleGrantPermissionRequest(name="mlcc", perm=prefix))
    auth.AuthEnable(rpc.AuthEnableRequest())


@contextmanager
def etcd_with_tls(folder, *flags):
    """One certificate is the authority's, etcd's, and that of its user mlcc."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mlcc "
    command += "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    key, certificate = ((folder / name).read_bytes() for name in ("key.pem", "cert.pem"))
    (folder / "ca.pem").write_bytes(certificate)
    files = f"--cert-file={folder}/cert.pem", f"--key-file={folder}/key.pem"
    with running_etcd(folder, *files, *flags, scheme="https") as etcd:
        credentials = grpc.ssl_channel_credentials(certificate, key, certificate)
        with grpc.secure_channel(etcd.address, credentials) as channel:
            require_authentication(channel)
        yield etcd


@pytest.fixture
def etcd(tmp_path):
    with running_etcd(tmp_path) as etcd, grpc.insecure_channel(etcd.address) as etcd.channel:
        require_authentication(etcd.channel)
        yield etcd


def switch_on(etcd, folder, *flags):
    [address] = free_addresses(1)
    return running_switch("--listen", address, "--state", folder, "--etcd", etcd, *flags)


def login(folder, password=PASSWORD):
    (folder / "password").write_bytes(f"\ufeff{password}\r\n".encode())
    return "--etcd-user=mlcc", f"--etcd-password-file={folder}/password"


async def assert_obeys(switch):
    async with two_senders(switch) as (a, b):
        await asyncio.to_thread(output, "weight", "x", 3, "--switch", switch.address)
        await until(lambda: advantage(a, b) == 3)


async def until_warned(switch, words):
    while words not in str((await fetch([switch.address])).warnings):
        await asyncio.sleep(0.1)


@on_the_loop
async def test_a_certificate_names_the_user(tmp_path):
    flags = "--client-cert-auth", f"--trusted-ca-file={tmp_path}/ca.pem"
    with (
        etcd_with_tls(tmp_path, *flags) as etcd,
        switch_on(etcd.address, tmp_path, "--etcd-tls", tmp_path) as switch,
    ):
        await assert_obeys(switch)


@on_the_loop
async def test_a_password_over_tls_needs_only_the_authority(tmp_path):
    with etcd_with_tls(tmp_path) as etcd:
        (own := tmp_path / "own").mkdir()
        (tmp_path / "ca.pem").rename(own / "ca.pem")
        with switch_on(etcd.address, own, "--etcd-tls", own, *login(own)) as switch:
            await assert_obeys(switch)


@on_the_loop
async def test_a_lost_token_is_replaced_and_a_dead_server_passed_over(etcd, tmp_path):
    [dead] = free_addresses(1)
    with switch_on(f"{dead},{etcd.address}", tmp_path, *login(tmp_path)) as switch:
        await assert_obeys(switch)
        auth = rpc.AuthStub(etcd.channel)
        token = auth.Authenticate(rpc.AuthenticateRequest(name="root", password=PASSWORD)).token
        same = rpc.AuthUserChangePasswordRequest(name="mlcc", password=PASSWORD)
        auth.UserChangePassword(same, metadata=[("token", token)])  # which voids its tokens
        assert "paused all" in output("pause", "--switch", switch.address)


@on_the_loop
async def test_a_missing_or_wrong_password_is_explained_and_can_be_mended(etcd, tmp_path):
    with switch_on(etcd.address, tmp_path) as switch:
        await until_warned(switch, "see --etcd-user")
    with switch_on(etcd.address, tmp_path, *login(tmp_path, "wrong")) as switch:
        await until_warned(switch, "invalid user ID or password")
        login(tmp_path)
        await assert_obeys(switch)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--etcd-user=mlcc"], "go together"),
        (["--etcd-user=mlcc", "--etcd-password-file=/nowhere"], "/nowhere"),
        (["--etcd-tls=/nowhere"], "/nowhere/ca.pem"),
    ],
)
def test_credentials_that_cannot_work_are_refused(flags, problem):
    assert problem in complaint("switch", "--etcd=127.0.0.1:1", "--listen=127.0.0.1:1", *flags)
