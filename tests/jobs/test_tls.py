"""A broker behind TLS, with a self-signed certificate for 127.0.0.1."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from pgknn.embedded.doctor import examine
from pgknn.jobs.waiting import wait
from pgknn.store import jobs
from tests.jobs.helpers import SUMS, add_numbers, scripted_worker
from tests.services import eventually, free_port


@pytest.fixture(scope="module")
def address(stack, tmp_path_factory):
    """The port and the certificate's file, as they go into a URL."""
    folder, port = tmp_path_factory.mktemp("t l s"), free_port()
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    files = "-keyout key.pem -out ca.pem"
    subprocess.run([stack.program("openssl"), *request.split(), *files.split()], cwd=folder, check=True)
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no"
    files = "--tls-cert-file ca.pem --tls-key-file key.pem"
    command = [stack.program("redis-server"), *options.split(), *files.split(), "--save", ""]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with process(command, cwd=folder, env={"LC_ALL": "C"}):
        eventually(is_listening)
        yield {"port": port, "ca": quote(str(folder / "ca.pem"))}


@contextmanager
def process(command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as started:
        try:
            yield started
        finally:
            os.killpg(started.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("broker", "status", "detail"),
    [
        ("127.0.0.1:{port}/0", "fail", "self-signed certificate"),
        ("127.0.0.1:{port}/0?ssl_ca_certs={ca}", "ok", "127.0.0.1"),
        ("localhost:{port}/0?ssl_ca_certs={ca}", "fail", "Hostname mismatch"),
        ("localhost:{port}/0?ssl_ca_certs={ca}&ssl_cert_reqs=required", "fail", "Hostname mismatch"),
        ("localhost:{port}/0?ssl_ca_certs={ca}&ssl_check_hostname=false", "ok", "localhost"),
        ("localhost:{port}/0?ssl_cert_reqs=none", "ok", "localhost"),
        ("localhost:{port}/0?ssl_cert_reqs=CERT_NONE", "ok", "localhost"),
        ("127.0.0.1:{port}/0?ssl_cert_reqs=", "fail", "self-signed certificate"),
        ("127.0.0.1:{port}/0;rediss://127.0.0.1:{port}/0", "fail", "should read"),
        ("127.0.0.1:{port}/0?ssl_cert_reqs=yes", "fail", "ssl_cert_reqs is required or none"),
        ("127.0.0.1:{port}/0?ssl_ca_certs={ca}.gone", "fail", "ca.pem.gone"),
    ],
)
def test_doctor_verifies_the_certificate_and_host_name(url, address, monkeypatch, broker, status, detail):
    monkeypatch.setenv("PGKNN_BROKER_URL", f"rediss://{broker.format(**address)}")
    check = examine(url)[-1]
    assert (check.name, check.status) == ("redis", status)
    assert detail in check.detail


@pytest.mark.slow
def test_a_worker_runs_jobs_through_a_trusted_broker_and_no_other(url, server, address, monkeypatch):
    for variable in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"):
        monkeypatch.setenv(variable, f"redis://127.0.0.1:{free_port()}/0")
    for variable in ("CELERY_RESULT_BACKEND", "CELERY_CONFIG_MODULE", "CELERY_LOADER"):
        monkeypatch.setenv(variable, "another_application")
    with scripted_worker(url, "rediss://127.0.0.1:{port}/0?ssl_ca_certs={ca}".format(**address)):
        job = jobs.submit(server, add_numbers(server), "scripted", {})
        assert wait(server, job).result == {"sums": SUMS}


@pytest.mark.slow
def test_a_worker_refuses_an_untrusted_broker_and_is_not_healthy(url, address):
    environment = os.environ | {
        "PGKNN_DATABASE_URL": url,
        "PGKNN_BROKER_URL": "rediss://127.0.0.1:{port}/0".format(**address),
    }
    command = [sys.executable, "-m", "pgknn_workers", "--concurrency", "1"]
    with process(command, env=environment, stderr=subprocess.PIPE, text=True) as worker:
        assert "certificate verify failed" in next(line for line in worker.stderr if "redis" in line.lower())
        health = subprocess.run([sys.executable, "-m", "pgknn_workers.health"], env=environment)
    assert health.returncode == 1
