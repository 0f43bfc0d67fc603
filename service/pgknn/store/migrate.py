"""Setting up and upgrading pgknn's schema."""

import io

from pgknn.errors import RightsError, ServerError
from pgknn.store.server import Connection, Server
from pgknn_migrations import REVISION

# Waiting long for a table would stall every query queued behind the migration.
PREAMBLE = """SET LOCAL lock_timeout = '10s';
SET LOCAL search_path = pg_catalog, pg_temp;
SELECT pg_advisory_xact_lock(hashtextextended('pgknn migration', 0));
"""
DEFAULT_VECTOR_SCHEMA = "public"


def check(server: Server) -> bool:
    """Whether pgknn is set up in the database. Raises if its schema is of another version."""
    with server.connection() as connection:
        return _is_current(_stored_revision(connection), server)


def ensure(server: Server) -> None:
    """Set up a database that pgknn has never used. An older schema is refused, not upgraded."""
    if not check(server):
        _install(server, upgrade=False)


def migrate(server: Server) -> bool:
    """Set up or upgrade the database, all or nothing. Returns whether there was anything to do."""
    return _install(server, upgrade=True)


def migration_sql(server: Server | None = None) -> str:
    """The script that `migrate` would run on `server`, or else on an empty database, for psql."""
    stored, vector = None, None
    if server is not None:
        with server.connection() as connection:
            stored, vector = _stored_revision(connection), _installed_in(connection)
        _refuse_newer(stored, server)
    if stored == REVISION:
        return f"-- The pgknn schema is up to date, at version {REVISION}.\n"
    return f"BEGIN;\n{PREAMBLE}{_script(stored, vector)}COMMIT;\n"


def vector_schema(connection: Connection) -> str:
    """Where pgvector is, or is to be installed, quoted for SQL."""
    return _installed_in(connection) or DEFAULT_VECTOR_SCHEMA


def mismatch(stored: str, where: str) -> ServerError:
    """What to tell a client that meets a schema of another version."""
    found = f"The pgknn schema in {where} is version {stored}"
    if stored > REVISION:
        return ServerError(
            f"{found}, newer than the {REVISION} that this pgknn knows. "
            "Upgrade pgknn with `pip install --upgrade pgknn`."
        )
    return ServerError(
        f"{found}, older than the {REVISION} that this pgknn needs. Upgrade it with `pgknn migrate`."
    )


def _install(server: Server, *, upgrade: bool) -> bool:
    try:
        # Read committed, so that whoever waited for the lock sees what its holder did.
        with server.transaction("ISOLATION LEVEL READ COMMITTED") as connection:
            connection.execute(PREAMBLE)
            stored = _stored_revision(connection)
            _refuse_newer(stored, server)
            if stored == REVISION or (not upgrade and _is_current(stored, server)):
                return False
            vector = _installed_in(connection)
            if vector is None:
                _require_pgvector(connection, server)
            connection.execute(_script(stored, vector).encode())
    except RightsError as error:
        raise RightsError(
            f"This role cannot set up pgknn in {server!r}. {error} "
            "Ask an administrator to run `pgknn migrate`, or the script that `pgknn migrate --sql` prints."
        ) from None
    return True


def _script(stored: str | None, vector: str | None) -> str:
    from alembic import command
    from alembic.config import Config

    script = io.StringIO()
    if vector is None:
        script.write(f"CREATE EXTENSION IF NOT EXISTS vector SCHEMA {DEFAULT_VECTOR_SCHEMA};\n")
    if stored is None:
        script.write("CREATE SCHEMA knn;\n\n")
    config = Config(output_buffer=script, attributes={"vector_schema": vector or DEFAULT_VECTOR_SCHEMA})
    config.set_main_option("script_location", "pgknn_migrations:")
    command.upgrade(config, f"{stored}:head" if stored else "head", sql=True)
    if stored is not None:  # so that running clients describe their datasets again, and see the version
        script.write("UPDATE knn._datasets SET revision = revision + 1;\n")
    return script.getvalue()


def _stored_revision(connection: Connection) -> str | None:
    installed = "SELECT FROM pg_tables WHERE schemaname = 'knn' AND tablename = '_version'"
    if not connection.execute(installed).rowcount:
        return None
    return str(connection.execute("SELECT version_num FROM knn._version").fetchall()[0][0])


def _installed_in(connection: Connection) -> str | None:
    """pgvector's schema, or None if it is not installed."""
    query = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
    return next((schema for (schema,) in connection.execute(query)), None)


def _require_pgvector(connection: Connection, server: Server) -> None:
    if not connection.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
        raise ServerError(
            f"Postgres ({server!r}) lacks pgvector. Install pgvector 0.8 or later on the server."
        )


def _is_current(stored: str | None, server: Server) -> bool:
    if stored is not None and stored != REVISION:
        raise mismatch(stored, repr(server))
    return stored is not None


def _refuse_newer(stored: str | None, server: Server) -> None:
    if stored is not None and stored > REVISION:
        raise mismatch(stored, repr(server))
