"""Checks of the servers in use, embedded or the user's own. Nothing is started or changed."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from pgknn.embedded import programs
from pgknn.embedded.stack import Stack
from pgknn.errors import Error
from pgknn.jobs import broker
from pgknn.search import kernel_cache
from pgknn.search.jit_policy import SEARCH_KERNELS
from pgknn.store import catalog, migrate, parts
from pgknn.store.server import Server

OLDEST_POSTGRES = 15
OLDEST_PGVECTOR = (0, 8)
RECOMMENDED_PGVECTOR = (0, 8, 4)
LOW_DISK_BYTES = 10**9


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str


def examine(database_url: str | None = None) -> list[Check]:
    """Check `database_url`, else PGKNN_DATABASE_URL, else the embedded stack."""
    if database_url := database_url or os.environ.get("PGKNN_DATABASE_URL"):
        checks = list(
            _database(database_url, if_no_worker=Check("workers", "warn", "None alive: run `pgknn worker`."))
        )
        if broker_url := os.environ.get("PGKNN_BROKER_URL"):
            return [*checks, _broker(broker_url)]
        return [*checks, Check("redis", "ok", "PGKNN_BROKER_URL is not set. Only a worker needs it.")]
    checks = []
    try:
        for check in _embedded(Stack()):
            checks.append(check)
    except (Error, OSError) as error:
        checks.append(Check("home", "fail", str(error)))
    return checks


def kernels() -> Check:
    """The state of this machine's cache of compiled kernels."""
    if not (folder := kernel_cache.cache_folder()):
        advice = "so each process compiles them again. Free some space, or set NUMBA_CACHE_DIR."
        return Check("kernels", "warn", f"No writable folder has room for them, {advice}")
    if kernel_cache.is_compiled(SEARCH_KERNELS):
        return Check("kernels", "ok", folder)
    if kernel_cache.manifest(SEARCH_KERNELS).exists():
        return Check("kernels", "warn", f"{folder} is damaged or out of date. A search will mend it.")
    return Check("kernels", "ok", f"Not yet compiled for this CPU. A search will put them in {folder}.")


def _embedded(stack: Stack) -> Iterator[Check]:
    yield _home(stack)
    if programs.is_installed(prefix := stack.postgres.prefix):
        yield Check("programs", "ok", str(prefix))
    else:
        yield Check("programs", "ok", "Postgres and Redis will be downloaded from conda-forge on first use.")
    postgres, redis, worker = stack.status()
    if not postgres.pid:
        yield Check("postgres", "ok", "Stopped. It starts on first use.")
    elif worker.pid:
        yield from _database(
            stack.database_url, Check("workers", "fail", f"Not reporting: see {worker.log}.")
        )
    else:
        yield from _database(stack.database_url, Check("workers", "ok", "One starts when a job needs it."))
    if redis.pid:
        yield _broker(stack.broker_url)
    elif worker.pid:
        yield Check("redis", "fail", "Stopped, though a worker needs it. Run `pgknn up`.")
    else:
        yield Check("redis", "ok", "Stopped. It starts with a worker.")


def _home(stack: Stack) -> Check:
    folder = next(step for step in (stack.home, *stack.home.parents) if step.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        return Check("home", "fail", f"Cannot write in {folder}. Set PGKNN_HOME to a folder of your own.")
    free = shutil.disk_usage(folder).free
    return Check("home", "ok" if free > LOW_DISK_BYTES else "warn", f"{stack.home}, {free / 1e9:.1f} GB free")


def _database(url: str, if_no_worker: Check) -> Iterator[Check]:
    try:
        with closing(Server(url)) as server:
            yield _postgres(server)
            yield _pgvector(server)
            yield (schema := _schema(server))
            if schema.status == "ok":
                with server.connection() as connection:
                    faults, is_standby = catalog.altered_tables(connection), connection.is_standby()
                yield from (Check(f"dataset {name}", "fail", fault) for name, fault in faults.items())
                if is_standby:
                    yield Check(
                        "workers", "ok", "Not seen from here: this server is a standby, for reads only."
                    )
                    return
                alive = parts.workers(server)
                detail = (
                    f"{len(alive)} alive, for {sum(worker.concurrency for worker in alive)} parts at once"
                )
                yield Check("workers", "ok", detail) if alive else if_no_worker
    except Error as error:
        yield Check("postgres", "fail", str(error))


def _postgres(server: Server) -> Check:
    with server.connection() as connection:
        query = "SELECT current_setting('server_version'), current_setting('fsync')::boolean"
        [(version, is_durable)] = connection.execute(query)
    if _parse_version(version)[0] < OLDEST_POSTGRES:
        return Check("postgres", "fail", f"{version} is too old: pgknn needs {OLDEST_POSTGRES} or later.")
    if not is_durable:
        return Check("postgres", "warn", f"{version} runs with fsync off, so a power cut can corrupt it.")
    return Check("postgres", "ok", f"{version} ({server!r})")


def _pgvector(server: Server) -> Check:
    with server.connection() as connection:
        query = "SELECT installed_version FROM pg_available_extensions WHERE name = 'vector'"
        row = connection.execute(query).fetchone()
    if row is None:
        return Check("pgvector", "fail", "The server does not have it: install the pgvector package there.")
    if (version := row[0]) is None:
        return Check("pgvector", "warn", "Not in this database yet. A superuser can CREATE EXTENSION vector.")
    if _parse_version(version) < OLDEST_PGVECTOR:
        return Check(
            "pgvector", "fail", f"{version} is too old: upgrade, then ALTER EXTENSION vector UPDATE."
        )
    if _parse_version(version) < RECOMMENDED_PGVECTOR:
        risk = "vacuum can damage an HNSW index before 0.8.4. Rows are safe, and `pgknn index` rebuilds one."
        return Check("pgvector", "warn", f"{version}: {risk}")
    return Check("pgvector", "ok", version)


def _schema(server: Server) -> Check:
    try:
        version = migrate.check(server)
    except Error as error:
        return Check("schema", "fail", str(error))
    if version is None:
        return Check("schema", "warn", "Not set up yet. The first `create` does that, or `pgknn migrate`.")
    if version.is_outdated:
        return Check("schema", "warn", "This pgknn has newer SQL functions. `pgknn migrate` applies them.")
    return Check("schema", "ok", f"version {version.revision}")


def _broker(url: str) -> Check:
    import kombu

    try:
        with kombu.Connection(
            broker.check_url(url), transport_options=broker.TRANSPORT_OPTIONS
        ) as connection:
            version = broker.redis_client(connection).info("server")["redis_version"]
            return Check("redis", "ok", f"{version} ({connection.as_uri()})")
    except Exception as error:
        return Check("redis", "fail", str(error))


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
