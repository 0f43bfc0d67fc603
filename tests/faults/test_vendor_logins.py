"""Deputies behind a mock of Supavisor's and Neon's front ends, as their documentation describes them."""

import re
import socket
import socketserver
from contextlib import closing, suppress
from threading import Thread

import pytest

import pgknn
from pgknn.store import deputies, parts
from pgknn.store.server import Server
from tests.faults.external_servers import postgres, server_url, session, set_up_app

pytestmark = pytest.mark.faults

PROJECT = "abcdefghijklmnopqrst"
NO_TENANT = b"SFATAL\0CXX000\0MTenant or user not found\0\0"
NO_HASHES = b"""DO $$ BEGIN RAISE internal_error USING
    MESSAGE = 'Received HTTP code 400 from control plane: Neon only supports being given plaintext passwords';
END $$\0"""


def message(kind, body):
    return kind + (len(body) + 4).to_bytes(4) + body


class FrontEnd(socketserver.StreamRequestHandler):
    """Wants `role.project` for a user's name, and may refuse a hashed password."""

    def handle(self):
        startup, count = re.subn(rf"\.{PROJECT}\0".encode(), b"\0", self.read_body())
        if not count:
            self.wfile.write(message(b"E", NO_TENANT))
            return
        with socket.create_connection(("127.0.0.1", self.server.behind)) as behind, suppress(OSError):
            Thread(target=self.send_replies, args=[behind], daemon=True).start()
            behind.sendall(message(b"", startup))
            while kind := self.rfile.read(1):
                if (body := self.read_body()).startswith(b"CREATE ROLE"):
                    self.server.sent_hash.append(b"SCRAM-SHA-256$" in body)
                    body = NO_HASHES if self.server.refuses_hashes and self.server.sent_hash[-1] else body
                behind.sendall(message(kind, body))

    def read_body(self):
        return self.rfile.read(int.from_bytes(self.rfile.read(4)) - 4)

    def send_replies(self, behind):
        with suppress(OSError):
            while data := behind.recv(1 << 16):
                self.request.sendall(data)


@pytest.fixture(scope="module")
def port(home):
    with postgres(home, "18") as port:
        set_up_app(port)
        yield port


@pytest.fixture
def front(port):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), FrontEnd) as front:
        front.behind, front.sent_hash = port, []
        Thread(target=front.serve_forever, args=[0.02]).start()
        yield front
        front.shutdown()


@pytest.fixture
def lease(port):
    """Of a part that is running."""
    url = server_url(port, "owner")
    with pgknn.connect(url) as db, closing(Server(url)) as server:
        job = db.create("d", {"x": [1.5, 2.5]}, replace=True).audit()
        lease = parts.claim(server, parts.Claimant(job=job.id))
        parts.begin(server, lease, pid=1)
    return lease


@pytest.mark.parametrize(("refuses_hashes", "sent_hash"), [(False, [True]), (True, [True, False])])
def test_a_deputy_logs_in_as_its_worker_did_and_its_password_is_sent_only_on_demand(
    port, front, lease, refuses_hashes, sent_hash
):
    def url(role):
        return server_url(front.server_address[1], role) + "?sslmode=disable&gssencmode=disable"

    front.refuses_hashes = refuses_hashes
    with pytest.raises(pgknn.ServerError, match="Tenant or user not found"):
        pgknn.connect(url("admin"))
    with (
        closing(Server(url(f"admin.{PROJECT}"))) as worker,
        closing(deputies.create(worker, deputies.Deputy("deputy", "owner"), lease)) as deputy,
        deputy.connection() as connection,
    ):
        found = connection.execute("SELECT session_user, pg_has_role('owner', 'USAGE')").fetchone()
    assert (found, front.sent_hash) == (("deputy", True), sent_hash)
    with session(server_url(port, "admin")) as admin:
        admin.execute("DROP ROLE deputy")
