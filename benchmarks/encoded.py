"""`knn.predict` on encoded vectors, beside a hand-written pgvector query over scaled ones."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psycopg
from pgvector.psycopg import register_vector

import pgknn
from benchmarks.timing import duration, print_table, side_by_side

K = 5
ROWS, TENANTS, WIDTH = 300_000, 1_000, 64
TENANT_CALLS = 600  # for each repeat
CALLS_A_WRITE = {
    "one tenant of 1,000, in 300,000 x 64": 0,
    "one tenant, a write every 10 calls": 10,
    "one tenant, a write before each call": 1,
}
VOTE = f"""
    SELECT label::text
    FROM (SELECT label, embedding <-> {{}} AS distance FROM {{}} ORDER BY 2 LIMIT {K}) nearest
    GROUP BY label ORDER BY count(*) DESC, avg(distance) LIMIT 1
"""


def load_peer(
    connection: psycopg.Connection, tenants: np.ndarray, labels: np.ndarray, points: np.ndarray
) -> None:
    connection.execute(
        "CREATE TABLE peer (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant bigint, label bigint, "
        f"embedding vector({points.shape[1]}))"
    )
    with connection.cursor().copy("COPY peer (tenant, label, embedding) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int8", "int8", "vector"])
        for row in zip(tenants.tolist(), labels.tolist(), points, strict=True):
            copy.write_row(row)


def await_encoding(connection: psycopg.Connection) -> None:
    """Wait for upkeep, unless the dataset is so small that it was encoded as it was created."""
    due = """
        SELECT WHERE NOT EXISTS (SELECT FROM knn._readable_fast_paths WHERE name = 'encoded')
            OR EXISTS (SELECT FROM knn._jobs WHERE finished_at IS NULL)
    """
    while connection.execute(due).rowcount:
        time.sleep(0.1)
    connection.execute("VACUUM ANALYZE")


def result_row(name: str, seconds: tuple[float, float, float], ours: Any, theirs: Any) -> list[str]:
    """`seconds` is as `side_by_side` gives it, for all the answers."""
    mine, peers, ratio = seconds
    same = np.mean(np.array(ours) == np.array(theirs))
    return [name, f"**{ratio:.2f}x**", duration(mine / len(ours)), duration(peers / len(ours)), f"{same:.1%}"]


class Tenants:
    """The tenants' rows are interleaved, as an application writes them. Both sides search one table."""

    def __init__(self, db: pgknn.Database, connection: psycopg.Connection) -> None:
        self.connection, self.random = connection, np.random.default_rng(0)
        self.centers = self.random.normal(size=(10, WIDTH)) / 2
        load_peer(connection, *self.rows(ROWS))
        connection.execute("CREATE INDEX ON peer (tenant)")
        options: dict[str, Any] = {"target": "label", "task": "classification", "partition_by": "tenant"}
        db.attach("encoded", "peer", features=["embedding"], k=K, **options)
        await_encoding(connection)

    def rows(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        labels, noise = self.random.integers(10, size=count), self.random.normal(size=(count, WIDTH))
        return self.random.integers(TENANTS, size=count), labels, np.float32(self.centers[labels] + noise)

    def measure(self, name: str, writer: psycopg.Connection, repeats: int) -> list[str]:
        """Another session commits the writes, which are not timed, and a worker folds them in meanwhile."""
        predict = "SELECT knn.predict('encoded', %s::jsonb)"
        by_hand = VOTE.format("%b", "peer WHERE tenant = %s")
        insert = "INSERT INTO peer (tenant, label, embedding) VALUES (%s, %s, %b)"
        calls, answers = repeats * TENANT_CALLS, ([], [])
        seconds = np.zeros((calls, 2))
        for call, (tenant, _, point) in enumerate(zip(*self.rows(calls), strict=True)):
            if CALLS_A_WRITE[name] and call % CALLS_A_WRITE[name] == 0:
                writer.execute(insert, [each[0] for each in self.rows(1)])
            query = json.dumps({"tenant": int(tenant), "embedding": point.tolist()})
            for side, statement in enumerate([(predict, [query]), (by_hand, [point, int(tenant)])]):
                start = time.perf_counter()
                answers[side].append(self.connection.execute(*statement).fetchone())
                seconds[call, side] = time.perf_counter() - start
        mine, theirs = seconds.sum(axis=0)
        return result_row(name, (mine, theirs, theirs / mine), *answers)


def whole_table(
    db: pgknn.Database,
    connection: psycopg.Connection,
    name: str,
    table: pd.DataFrame,
    queries: int,
    repeats: int,
) -> list[str]:
    """One statement predicts for every row of a table of queries. The last column is the label."""
    features, labels = table.iloc[:, :-1].astype(float), pd.factorize(table.iloc[:, -1])[0]
    stored = features[queries:]
    scaled = ((features - stored.mean()) / stored.std(ddof=0).replace(0, np.inf)).to_numpy("f4")
    load_peer(connection, np.arange(len(table)), labels, scaled)
    connection.execute(f"CREATE TEMP TABLE scaled AS SELECT * FROM peer WHERE id <= {queries}")
    connection.execute(f"DELETE FROM peer WHERE id <= {queries}")
    db.create("asked", features[:queries], index=False)
    db.create("encoded", stored, target=labels[queries:], task="classification", k=K, scaling="standard")
    await_encoding(connection)
    predict = "SELECT knn.predict('encoded', asked) FROM knn_data.asked ORDER BY id"
    by_hand = f"SELECT ({VOTE.format('scaled.embedding', 'peer')}) FROM scaled ORDER BY id"
    calls = [lambda query=query: connection.execute(query).fetchall() for query in (predict, by_hand)]
    answers = [call() for call in calls]
    row = result_row(name, side_by_side(calls[0], calls[1], repeats), *answers)
    connection.execute("DROP TABLE scaled, peer; SELECT knn.drop('asked'), knn.drop('encoded')")
    return row


def tables(folder: Path) -> dict[str, Callable[[], tuple[pd.DataFrame, int]]]:
    """Each table, and how many of its first rows are the queries."""

    def tumours() -> pd.DataFrame:
        table = pd.read_csv(folder / "breast_cancer_wdbc.csv", index_col=False).iloc[:, 1:32]
        return table.sample(frac=1, random_state=0, ignore_index=True).iloc[:, ::-1]

    def digits() -> pd.DataFrame:
        return pd.read_csv(folder / "optdigits_train.csv", header=None, nrows=3_200).add_prefix("x")

    def letters() -> pd.DataFrame:
        return pd.read_csv(folder / "letter.csv", nrows=15_300).iloc[:, ::-1]

    return {
        "each row of a table; 430 x 30": lambda: (tumours(), 139),
        "each row of a table; 2,900 x 64": lambda: (digits(), 300),
        "each row of a table; 15,000 x 16": lambda: (letters(), 300),
    }


def measure(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> Iterator[list[str]]:
    connect = partial(psycopg.connect, db.url, autocommit=True, options="-c synchronous_commit=off")
    with connect() as connection, connect() as writer:
        register_vector(connection)
        register_vector(writer)
        for name, load in tables(folder).items():
            if matching in name:
                yield whole_table(db, connection, name, *load(), repeats)
        if names := [name for name in CALLS_A_WRITE if matching in name]:
            tenants = Tenants(db, connection)
            yield from (tenants.measure(name, writer, repeats) for name in names)
            connection.execute("SELECT knn.drop('encoded'); DROP TABLE peer")


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    header = ["`knn.predict`", "against pgvector by hand", "a row", "by hand", "same answers"]
    print_table(header, measure(db, folder, repeats, matching))
