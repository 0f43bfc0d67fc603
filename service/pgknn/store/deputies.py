"""Deputies: temporary login roles that give a worker exactly the rights of a dataset's owner."""

import re
import secrets
from typing import NamedTuple

import psycopg
from psycopg import sql

from pgknn.errors import ServerError
from pgknn.store.server import READ_WRITE, Connection, Server


class Deputy(NamedTuple):
    name: str
    owner: str


def create(server: Server, deputy: Deputy, lease: tuple[int, int, str]) -> Server:
    """Create the role and log in as it. Raises if the `lease` that it is for has ended."""
    password = secrets.token_urlsafe()
    with server.connection() as connection:
        _create_role(server, connection, deputy, lease, password)
        user = deputy.name + _login_suffix(connection)
        as_deputy = server.logged_in(user=user, password=password, dbname=connection.info.dbname)
    try:
        with as_deputy.connection():
            return as_deputy
    except ServerError as error:
        raise ServerError(
            f"This worker has more rights than the dataset's owner, {deputy.owner!r}, so it made a role with "
            f"only the owner's, which could not log in. {error} Let members of the owner log in with a "
            "password, start a worker that logs in as the owner, or use job.run()."
        ) from None


def _create_role(
    server: Server, connection: Connection, deputy: Deputy, lease: tuple[int, int, str], password: str
) -> None:
    """A server may log the statement, so it gets a verifier, unless like Neon it asks for the password."""
    name, owner = map(sql.Identifier, deputy)
    statement = sql.SQL("CREATE ROLE {} LOGIN PASSWORD {} IN ROLE {}")
    verifier = connection.pgconn.encrypt_password(password.encode(), b"", b"scram-sha-256").decode()

    def create_with(secret: str) -> None:
        with server.transaction_on(connection, READ_WRITE):
            # Or the role could come after an uninstall, when nothing is left to drop it.
            connection.execute("SELECT knn._hold_lease(%s, %s, %s)", lease)
            connection.execute(statement.format(name, secret, owner))

    try:
        create_with(verifier)
    except psycopg.Error as error:
        if not re.search("plain ?text", error.diag.message_primary or "", re.IGNORECASE):
            raise
        create_with(password)


def _login_suffix(connection: Connection) -> str:
    """What a pooler takes off the user's name to find the server, as Supavisor does from `role.project`."""
    ((role,),) = connection.execute("SELECT session_user")
    login = connection.info.user
    return login.removeprefix(role) if login.startswith((f"{role}.", f"{role}@")) else ""


def drop_idle(server: Server) -> None:
    """Drop those whose leases have ended."""
    with server.connection() as connection:
        connection.execute("SELECT knn._drop_idle_deputies()")
