"""Deputies: temporary login roles that give a worker exactly the rights of a dataset's owner."""

import re
import secrets
from typing import NamedTuple

import psycopg
from psycopg import sql

from pgknn.errors import ServerError
from pgknn.store.server import Connection, Server


class Deputy(NamedTuple):
    name: str
    owner: str


def create(server: Server, deputy: Deputy) -> Server:
    """Create the role and log in as it."""
    password = secrets.token_urlsafe()
    with server.connection() as connection:
        _create_role(connection, deputy, password)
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


def _create_role(connection: Connection, deputy: Deputy, password: str) -> None:
    """A server may log the statement, so it gets a verifier, unless like Neon it asks for the password."""
    name, owner = map(sql.Identifier, deputy)
    statement = sql.SQL("CREATE ROLE {} LOGIN PASSWORD {} IN ROLE {}")
    verifier = connection.pgconn.encrypt_password(password.encode(), b"", b"scram-sha-256").decode()
    try:
        connection.execute(statement.format(name, verifier, owner))
    except psycopg.Error as error:
        if not re.search("plain ?text", error.diag.message_primary or "", re.IGNORECASE):
            raise
        connection.execute(statement.format(name, password, owner))


def _login_suffix(connection: Connection) -> str:
    """What a pooler takes off the user's name to find the server, as Supavisor does from `role.project`."""
    ((role,),) = connection.execute("SELECT session_user")
    login = connection.info.user
    return login.removeprefix(role) if login.startswith((f"{role}.", f"{role}@")) else ""


def drop_idle(server: Server) -> None:
    """Drop those whose leases have ended."""
    with server.connection() as connection:
        connection.execute("SELECT knn._drop_idle_deputies()")
