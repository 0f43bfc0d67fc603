"""Setting up and upgrading pgknn's schema."""

import hashlib
import io
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import psycopg
from psycopg import sql

from pgknn.errors import RightsError, ServerError
from pgknn.store.constants import sql_constants
from pgknn.store.server import LONG_WRITE, UNLOCK_IF_IDLE, Connection, Server
from pgknn_migrations import OLDEST_CLIENT, REVISION, files

PREAMBLE = """SET LOCAL search_path = pg_catalog, pg_temp;
SELECT pg_advisory_xact_lock(hashtextextended('pgknn migration', 0));
"""
# An upgrade runs as the schema's owner. A superuser's would otherwise leave functions that run as a
# superuser, and that the owner could not replace.
AS_OWNER = (
    "SELECT set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = 'knn';\n"
)
# Running clients then describe their datasets again, and so see the new version.
RENEW_DESCRIPTIONS = "UPDATE knn._datasets SET revision = revision + 1;\n"
DEFAULT_VECTOR_SCHEMA = "public"
RETRY_SECONDS = 60
PAUSE_SECONDS = 0.5


class InUseError(ServerError):
    """An open transaction holds a table or view that is to be changed."""


@dataclass(frozen=True)
class Version:
    """A database's row of `knn._version`."""

    revision: str
    oldest_client: str
    release: str
    digest: str

    @classmethod
    def of(cls, row: dict[str, Any]) -> Self:
        revision = row["version_num"]
        return cls(
            revision, row.get("oldest_client", revision), row.get("release", ""), row.get("digest", "")
        )

    @property
    def is_outdated(self) -> bool:
        """Whether `migrate` has work to do. It never replaces what a later release installed."""
        if self.revision != REVISION:
            return self.revision < REVISION
        return self.digest != functions_digest() and _version_parts(self.release) <= _version_parts(
            _release()
        )

    def require_usable(self, where: str) -> None:
        """Raise unless this pgknn works with the schema."""
        self.refuse_too_new(where)
        if self.revision < REVISION:
            raise ServerError(
                f"The pgknn schema in {where} is version {self.revision}, older than the {REVISION} that "
                "this pgknn needs. Upgrade it with `pgknn migrate`."
            )

    def refuse_too_new(self, where: str) -> None:
        if self.oldest_client > REVISION:
            raise ServerError(
                f"The pgknn schema in {where} is version {self.revision}, newer than the {REVISION} that "
                "this pgknn knows. Upgrade pgknn with `pip install --upgrade pgknn`."
            )


def check(server: Server) -> Version | None:
    """The database's version, or None if pgknn is not set up in it. Raises if this pgknn cannot use it."""
    with server.connection() as connection:
        if version := _stored_version(connection):
            version.require_usable(repr(server))
        return version


def ensure(server: Server) -> None:
    """Set up a database that pgknn has never used. An older schema is refused, not upgraded."""
    if not check(server):
        _install(server, upgrade=False)


def migrate(server: Server) -> bool:
    """Set up or upgrade the database, all or nothing. Returns whether there was anything to do."""
    return retry_while_in_use(lambda: _install(server, upgrade=True))


def retry_while_in_use(change: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + RETRY_SECONDS
    while True:
        try:
            return change()
        except InUseError:
            if time.monotonic() > deadline:
                raise
        time.sleep(PAUSE_SECONDS)


def migration_sql(server: Server | None = None) -> str:
    """The script that `migrate` would run on `server`, or else on an empty database, for psql."""
    stored, vector = None, None
    if server is not None:
        with server.connection() as connection:
            stored, vector = _stored_version(connection), _installed_vector_schema(connection)
    if stored and not stored.is_outdated:
        stored.refuse_too_new(repr(server))
        return f"-- The pgknn schema is up to date, at version {stored.revision}.\n"
    return f"BEGIN;\n{PREAMBLE}{_script(stored, vector)}COMMIT;\n"


def vector_schema(connection: Connection) -> str:
    """Where pgvector is, or is to be installed, quoted for SQL."""
    return _installed_vector_schema(connection) or DEFAULT_VECTOR_SCHEMA


@cache
def functions_digest() -> str:
    """A hash of the functions and views, constants included. A database records that of the ones it has."""
    return hashlib.sha256(_functions(DEFAULT_VECTOR_SCHEMA).encode()).hexdigest()


def _functions(vector: str) -> str:
    return files.script(files.FUNCTIONS, {**sql_constants(), "vector": vector})


def _install(server: Server, *, upgrade: bool) -> bool:
    try:
        # Read committed, so that whoever waited for the lock sees what its holder did.
        with server.transaction(LONG_WRITE) as connection:
            connection.execute(PREAMBLE)
            stored = _stored_version(connection)
            if stored and not (upgrade and stored.is_outdated):
                stored.require_usable(repr(server))
                return False
            vector = _installed_vector_schema(connection)
            if vector is None:
                _require_pgvector(connection, server)
            try:
                connection.execute(_script(stored, vector).encode())
            except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                raise InUseError(
                    f"The pgknn schema in {server!r} was not upgraded, since open transactions kept using "
                    "it. End them (see pg_stat_activity), then run `pgknn migrate` again."
                ) from None
            except psycopg.errors.DependentObjectsStillExist as error:
                raise ServerError(
                    f"The pgknn schema in {server!r} was not upgraded, since it drops something that your "
                    f"own objects use: {error.diag.message_detail}. Drop those in psql, run `pgknn migrate`, "
                    "and make them again."
                ) from None
    except RightsError as error:
        raise RightsError(
            f"This role cannot set up pgknn in {server!r}. {error} "
            "Ask an administrator to run `pgknn migrate`, or the script that `pgknn migrate --sql` prints."
        ) from None
    return True


def _script(stored: Version | None, vector: str | None) -> str:
    """The revisions that the database lacks, then every function and view."""
    from alembic import command
    from alembic.config import Config

    script = io.StringIO()
    if vector is None:
        vector = DEFAULT_VECTOR_SCHEMA
        script.write(f"CREATE EXTENSION IF NOT EXISTS vector SCHEMA {vector};\n")
    script.write(_upgrade_locks(stored) + AS_OWNER if stored else "CREATE SCHEMA knn;\n\n")
    config = Config(output_buffer=script, attributes={"vector_schema": vector})
    config.set_main_option("script_location", "pgknn_migrations:")
    command.upgrade(config, f"{stored.revision}:head" if stored else "head", sql=True)
    script.write(_functions(vector))
    record = sql.SQL("UPDATE knn._version SET oldest_client = {}, release = {}, digest = {};\n")
    script.write(record.format(OLDEST_CLIENT, _release(), functions_digest()).as_string())
    script.write(f"{RENEW_DESCRIPTIONS}{UNLOCK_IF_IDLE};\n")
    return script.getvalue()


def _upgrade_locks(stored: Version) -> str:
    constants = {"seconds": str(RETRY_SECONDS), "is_revision": str(stored.revision != REVISION)}
    return files.script(files.UPGRADE_LOCKS, constants)


def _stored_version(connection: Connection) -> Version | None:
    installed = "SELECT FROM pg_tables WHERE schemaname = 'knn' AND tablename = '_version'"
    if not connection.execute(installed).rowcount:
        return None
    return Version.of(connection.execute("SELECT to_jsonb(v) FROM knn._version v").fetchall()[0][0])


def _installed_vector_schema(connection: Connection) -> str | None:
    """pgvector's schema, or None if it is not installed."""
    query = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
    return next((schema for (schema,) in connection.execute(query)), None)


def _require_pgvector(connection: Connection, server: Server) -> None:
    if not connection.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
        raise ServerError(
            f"Postgres ({server!r}) lacks pgvector. Install pgvector 0.8 or later on the server."
        )


def _release() -> str:
    from importlib.metadata import version

    return version("pgknn")


def _version_parts(release: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", release)[:3]]
