"""The folders that `mlcc certs` makes."""

import shutil
import subprocess
from pathlib import Path

from commands import output
from cryptography import x509

from mlcc.rpc import is_host, is_operator, is_scheduler


def certificate(folder):
    return x509.load_pem_x509_certificate((folder / "cert.pem").read_bytes())


def roles(folder):
    names = certificate(folder).extensions.get_extension_for_class(x509.SubjectAlternativeName)
    identities = [name.value.encode() for name in names.value]
    return is_operator(identities), is_scheduler(identities), is_host(identities, "scheduler")


def test_each_folder_has_one_role(tmp_path):
    output("certs", tmp_path, "scheduler")
    assert roles(tmp_path / "operator") == (True, False, False)
    assert roles(tmp_path / "scheduler") == (False, True, False)
    assert roles(tmp_path / "hosts" / "scheduler") == (False, False, True)


def test_a_second_run_adds_the_scheduler_under_the_same_authority(tmp_path):
    output("certs", tmp_path)
    shutil.rmtree(tmp_path / "scheduler")
    authority = certificate(tmp_path / "authority")
    assert output("certs", tmp_path) == f"made {tmp_path / 'scheduler'}\n"
    certificate(tmp_path / "scheduler").verify_directly_issued_by(authority)


def test_a_strict_verifier_accepts_them(tmp_path):
    """As Python's is from 3.13."""
    output("certs", tmp_path)
    verify = ["openssl", "verify", "-x509_strict", "-CAfile", tmp_path / "switch/ca.pem"]
    subprocess.run([*verify, *tmp_path.glob("*/cert.pem")], check=True)


def test_an_authority_of_an_earlier_release_still_signs(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/e4a553a/certs", tmp_path / "certs")
    output("certs", tmp_path / "certs")
    verify = ["openssl", "verify", "-no_check_time", "-CAfile", tmp_path / "certs/switch/ca.pem"]
    subprocess.run([*verify, tmp_path / "certs/scheduler/cert.pem"], check=True)
