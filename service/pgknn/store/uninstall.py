"""Removing pgknn from a database, and nothing of anyone else's."""

import re

import psycopg
from psycopg import sql

from pgknn.errors import InputError, RightsError
from pgknn.store import migrate
from pgknn.store.server import Connection, Server

# The timeout is below deadlock_timeout, so that in a deadlock it is never the application that loses.
PREAMBLE = migrate.PREAMBLE + "SET LOCAL jit = off; SET LOCAL lock_timeout = '300ms'"
MOST_NAMED = 20

# What DROP SCHEMA ... CASCADE would take that is not pgknn's. A part of an object, such as its index, trigger
# or row type, depends on it automatically or internally. Every public function has a comment.
# Postgres tracks no call in a quoted body, so triggers are found by their text: they would fail every write.
DEPENDENTS = """
    WITH RECURSIVE own (class, id) AS (
        SELECT tableoid, oid FROM pg_class
        WHERE relnamespace = 'knn'::regnamespace AND relname = ANY (%(names)s)
            OR relnamespace = 'knn_data'::regnamespace AND starts_with(relname, '_knn_')
            OR oid IN (SELECT relation FROM knn._datasets WHERE owns_table)
        UNION SELECT tableoid, oid FROM pg_proc
        WHERE pronamespace = 'knn_data'::regnamespace AND starts_with(proname, '_knn_')
            OR pronamespace = 'knn'::regnamespace AND (starts_with(proname, '_')
                OR proname = ANY (%(names)s) AND obj_description(oid, 'pg_proc') IS NOT NULL)
        UNION SELECT tableoid, oid FROM pg_type
        WHERE typnamespace = 'knn'::regnamespace AND typname = ANY (%(names)s)
        UNION SELECT tableoid, oid FROM pg_cast WHERE casttarget = 'knn._candidate[]'::regtype
        UNION SELECT tableoid, oid FROM pg_trigger WHERE starts_with(tgname, '_knn_')
        UNION SELECT classid, objid FROM own JOIN pg_depend ON (refclassid, refobjid) = (class, id)
        WHERE deptype IN ('a', 'i')
    )
    SELECT DISTINCT concat_ws(' ', found.type, found.identity)
    FROM pg_depend d LEFT JOIN pg_rewrite rule ON (rule.tableoid, rule.oid) = (classid, objid),
        pg_identify_object(CASE rulename WHEN '_RETURN' THEN 'pg_class'::regclass ELSE classid END,
                           CASE rulename WHEN '_RETURN' THEN ev_class ELSE objid END, objsubid) found
    WHERE deptype = 'n' AND (classid, objid) NOT IN (TABLE own) AND (
        (refclassid, refobjid) IN (TABLE own)
        OR refclassid = 'pg_namespace'::regclass
            AND refobjid IN ('knn'::regnamespace, 'knn_data'::regnamespace))
    UNION SELECT format('%%s %%s (its function %%s calls pgknn)', found.type, found.identity, tgfoid::regproc)
    FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid, pg_identify_object(t.tableoid, t.oid, 0) found
    WHERE (t.tableoid, t.oid) NOT IN (TABLE own) AND prosrc ~* '\\mknn"?\\."?\\w+"?\\s*\\('
    ORDER BY 1
"""


def uninstall(server: Server) -> bool:
    """All or nothing. Returns whether pgknn was there."""
    return migrate.retry_while_in_use(lambda: _try_uninstall(server))


def _try_uninstall(server: Server) -> bool:
    if not migrate.check(server):
        return False
    with server.transaction() as connection:
        try:
            connection.execute(PREAMBLE)
            _remove(connection)
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            raise migrate.InUseError(
                "Nothing was uninstalled, since open transactions kept using pgknn or its tables. "
                "Stop the workers, end the others (see pg_stat_activity), and try again."
            ) from None
    return True


def _remove(connection: Connection) -> None:
    owner = """SELECT nspowner::regrole::text, pg_has_role(nspowner, 'USAGE')
        FROM pg_namespace WHERE nspname = 'knn'"""
    for role, is_ours in connection.execute(owner):
        if not is_ours:
            raise RightsError(
                f"Only the owner of the schema knn, {role}, or a superuser can uninstall pgknn."
            )
    connection.execute("LOCK knn._datasets IN SHARE ROW EXCLUSIVE MODE")  # no dataset comes; writers go on
    _refuse_to_lose_rows(connection)
    _refuse_dependents(connection)
    for name in _column(connection, "SELECT name FROM knn._datasets ORDER BY owns_table, name"):
        connection.execute("SELECT knn.drop(%s)", [name])
    _refuse_dependents(connection)  # the locks may have taken a while
    (prefix,) = _column(connection, "SELECT knn._deputy_prefix()")
    connection.execute("SET CONSTRAINTS ALL IMMEDIATE")  # no table is dropped while its triggers are pending
    connection.execute("DROP SCHEMA knn, knn_data CASCADE")
    for role in _column(connection, "SELECT rolname FROM pg_roles WHERE starts_with(rolname, %s)", [prefix]):
        connection.execute(sql.SQL("DROP ROLE {}").format(sql.Identifier(role)))


def _refuse_to_lose_rows(connection: Connection) -> None:
    """A table stays locked once it is found empty. Where policies may hide rows, it counts as having some."""
    tables = """SELECT name, knn._qualified_name(relation), row_security_active(relation) FROM knn._datasets
        WHERE owns_table AND knn._owner_of(relation) IS NOT NULL ORDER BY name"""
    filled = []
    for name, table, is_secured in connection.execute(tables).fetchall():
        any_row = sql.SQL("SELECT FROM {} LIMIT 1").format(sql.SQL(table))
        if not (is_secured or connection.execute(any_row).rowcount):
            connection.execute("SELECT knn._lock_table(%s::regclass)", [table])
        if is_secured or connection.execute(any_row).rowcount:
            filled.append(repr(name))
    if filled:
        raise InputError(
            f"Nothing was uninstalled, since the rows of these datasets would be lost: {_listed(filled)}. "
            "Save each that you need with `pgknn export NAME FILE`, then remove it with `pgknn drop NAME`."
        )


def _refuse_dependents(connection: Connection) -> None:
    names = sorted(set(re.findall(r"\bknn\.(\w+)", migrate.migration_sql())))
    if dependents := _column(connection, DEPENDENTS, {"names": names}):
        raise InputError(
            f"Nothing was uninstalled, since objects of yours use pgknn or are in its schemas: "
            f"{_listed(dependents)}. Drop them, or move those in knn and knn_data with ALTER ... SET SCHEMA."
        )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _column(connection: Connection, query: str, values: psycopg.abc.Params | None = None) -> list[str]:
    return [value for (value,) in connection.execute(query, values)]
