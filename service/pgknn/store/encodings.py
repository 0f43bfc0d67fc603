"""The tables of encoded vectors. Their logic is written in SQL, and called from here."""

from dataclasses import asdict

from psycopg import sql
from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import call, table_of, to_json
from pgknn.store.encoding_design import CATEGORY_AXES, Design
from pgknn.store.long_statements import Check, run_cancellable
from pgknn.store.server import Connection, Server


def common_codes(connection: Connection, info: DatasetInfo, number: int) -> list[int]:
    """See `encoding_design.CommonCodes`."""
    value = "SELECT (categories || numbers)[%s], measurable FROM knn._space_of(%s)"
    ((expression, measurable),) = connection.execute(value, [number, Jsonb(to_json(info))])
    query = sql.SQL(
        "SELECT knn._category_code({}, {}) FROM {} WHERE {} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {}"
    ).format(sql.SQL(expression), number, table_of(info), sql.SQL(measurable), CATEGORY_AXES + 1)
    return [code for (code,) in connection.execute(query)]


def learned_design(connection: Connection, info: DatasetInfo) -> Design:
    """It is made in SQL, which encodes a small dataset as soon as its metric is stored."""
    return Design(**call(connection, "_learned_design", info))


def create(server: Server, info: DatasetInfo, design: Design, job: int, check: Check) -> str:
    """Encode every row into a new table, which no search uses yet. Returns the encoding's id."""
    query = "SELECT knn._create_encoding(%s, jsonb_populate_record(NULL::knn._encodings, %s))::text"
    values = [Jsonb(to_json(info)), Jsonb(asdict(design) | {"job": job})]
    return str(run_cancellable(server, query, values, check))


def fold(server: Server, dataset: str, id: str, check: Check) -> None:
    """Bring the table up to date with the dataset's."""
    query = "SELECT knn._fold(knn._space_of(knn._describe(%s, hold => true)), %s)"
    run_cancellable(server, query, [dataset, id], check)


def renew(server: Server, dataset: str, check: Check) -> bool:
    """Update the encoding in service, or drop it if it has no use. Returns whether to make a new one."""
    return bool(run_cancellable(server, "SELECT knn._renew_encoding(%s)", [dataset], check))


def serve(connection: Connection, dataset: str, id: str | None) -> None:
    """Have searches use this encoding, or with None the one that they do, and the index that is ready."""
    call(connection, "_serve_encoding", dataset, id)


def serve_unless_indexed(server: Server, dataset: str, id: str) -> None:
    """An index job may have put its own in service meanwhile, which then stays."""
    indexed = """
        SELECT FROM knn._encodings e JOIN knn._indexes i ON i.encoding = e.id
        WHERE e.in_service AND e.dataset = (SELECT uuid FROM knn._job_datasets WHERE name = %s)
    """
    with server.transaction() as connection:
        call(connection, "_lock_dataset", dataset)
        if not connection.execute(indexed, [dataset]).rowcount:
            serve(connection, dataset, id)


def drop_unfinished(server: Server, job: int) -> None:
    """Drop what a job has made and not put in service."""
    with server.transaction() as connection:
        connection.execute("DELETE FROM knn._encodings WHERE job = %s AND NOT in_service", [job])


def queue_index_if_needed(server: Server, dataset: str) -> None:
    server.write(lambda connection: call(connection, "_queue_index_if_needed", dataset))
