"""Upgrading a database, and what to compare before and after."""

import re
import subprocess
from contextlib import closing

from pgknn.store.migrate import migrate
from pgknn.store.server import Server
from tests.plants import sql_answers

STORED = [
    *(
        f"SELECT r::text FROM knn_data.{name} r ORDER BY id"
        for name in ("plants", "leaves", "prices", "edited")
    ),
    "SELECT * FROM knn.datasets ORDER BY 1",
    "SELECT id, dataset, kind, request, result, applied_at FROM knn.jobs "
    "WHERE (kind, status) <> ('index', 'queued') ORDER BY id",
    "SELECT job, trial, score, settings FROM knn.trials ORDER BY 1, 2",
    "SELECT job, rank, id, kind, score FROM knn.findings ORDER BY 1, 2",
    "SELECT dataset, status, recall, ef_search, index::text FROM knn.indexes WHERE dataset = 'leaves'",
    "SELECT * FROM priced ORDER BY id",
    "SELECT id, distance, exact FROM knn.neighbors('leaves', '[1, 2, 0, 1]')",
    "SELECT relname, relowner, relacl::text FROM pg_class "
    "WHERE relnamespace IN ('knn_data'::regnamespace, 'public'::regnamespace) AND relam <> "
    "(SELECT oid FROM pg_am WHERE amname = 'hnsw') ORDER BY 1",
]


def upgrade(url):
    with closing(Server(url)) as server:
        assert migrate(server)


def stored(sql):
    found = [sql.execute(query).fetchall() for query in STORED]
    assert all(found)
    return found, sql_answers(sql)


def catalog(stack, url):
    """The definition, owner, grants and comment of every object in the schema."""
    dump = subprocess.check_output(
        [stack.program("pg_dump"), "--schema-only", "--schema=knn", url], text=True
    )
    return sorted(re.sub(r"\n(--|\\(un)?restrict).*", "", each).strip() for each in dump.split("\n-- Name: "))
