"""Which transactions the server ends if their client stops sending."""

import pytest
from psycopg.conninfo import make_conninfo

from pgknn.store.server import READ_ONLY, Server


def idle_limit(connection):
    return connection.execute("SHOW idle_in_transaction_session_timeout").fetchone()[0]


@pytest.mark.parametrize(
    ("of_session", "of_write"),
    [("0", "10s"), ("500ms", "500ms"), ("9s", "9s"), ("1min", "10s"), ("1d", "10s")],
)
def test_only_a_short_write_gets_a_limit_and_never_a_looser_one(url, of_session, of_write):
    server = Server(make_conninfo(url, options=f"-c idle_in_transaction_session_timeout={of_session}"))
    assert server.write(idle_limit) == of_write
    assert server.write(idle_limit, computes=True) == of_session
    with server.transaction(READ_ONLY) as connection:
        assert idle_limit(connection) == of_session
    with server.connection() as connection:
        assert idle_limit(connection) == of_session
    server.close()
