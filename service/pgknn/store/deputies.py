"""Deputies: temporary login roles that give a worker exactly the rights of a dataset's owner."""

import secrets
from typing import NamedTuple

from psycopg import sql

from pgknn.errors import ServerError
from pgknn.store.server import Server


class Deputy(NamedTuple):
    name: str
    owner: str


def create(server: Server, deputy: Deputy) -> Server:
    """Create the role and log in as it. Its password never leaves this process, except as a verifier."""
    password = secrets.token_urlsafe()
    with server.connection() as connection:
        verifier = connection.pgconn.encrypt_password(password.encode(), b"", b"scram-sha-256").decode()
        create = sql.SQL("CREATE ROLE {} LOGIN PASSWORD {} IN ROLE {}")
        connection.execute(create.format(sql.Identifier(deputy.name), verifier, sql.Identifier(deputy.owner)))
        as_deputy = server.logged_in(user=deputy.name, password=password, dbname=connection.info.dbname)
    try:
        with as_deputy.connection():
            return as_deputy
    except ServerError as error:
        raise ServerError(
            f"This worker has more rights than the dataset's owner, {deputy.owner!r}, so it made a role with "
            f"only the owner's, which could not log in. {error} Let members of the owner log in with a "
            "password, start a worker that logs in as the owner, or use job.run()."
        ) from None


def drop_idle(server: Server) -> None:
    """Drop those whose leases have ended."""
    with server.connection() as connection:
        connection.execute("SELECT knn._drop_idle_deputies()")
