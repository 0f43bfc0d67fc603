"""`knn.predict` on encoded vectors, beside a hand-written pgvector query over scaled ones."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psycopg
from pgvector.psycopg import register_vector

import pgknn
from benchmarks.timing import duration, print_table, side_by_side

K = 5
QUERIES = 300
ROWS, TENANTS, WIDTH = 300_000, 1_000, 64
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


def await_encoding(db: pgknn.Database, connection: psycopg.Connection) -> None:
    """Have a worker encode the dataset. Creating a small one starts none."""
    db["encoded"].tune(k=[K], sample=100).wait()
    due = "SELECT FROM knn._datasets d WHERE name = 'encoded' AND knn._due_upkeep(d) <> '{}'"
    while connection.execute(due).rowcount:
        time.sleep(0.1)
    connection.execute("VACUUM ANALYZE")


def compared(name: str, ours: Callable[[], Any], peer: Callable[[], Any], repeats: int) -> list[str]:
    same = np.mean(np.array(ours()) == np.array(peer()))
    mine, theirs, ratio = side_by_side(ours, peer, repeats)
    return [name, f"**{ratio:.2f}x**", duration(mine / QUERIES), duration(theirs / QUERIES), f"{same:.1%}"]


def one_tenant(db: pgknn.Database, connection: psycopg.Connection, name: str, repeats: int) -> list[str]:
    """The tenants' rows are interleaved, as an application writes them. Both sides search one table."""
    random = np.random.default_rng(0)
    labels, tenants = random.integers(10, size=ROWS + QUERIES), random.integers(TENANTS, size=ROWS + QUERIES)
    points = (random.normal(size=(10, WIDTH))[labels] / 2 + random.normal(size=(len(labels), WIDTH))).astype(
        "f4"
    )
    load_peer(connection, tenants[:ROWS], labels[:ROWS], points[:ROWS])
    connection.execute("CREATE INDEX ON peer (tenant)")
    db.attach(
        "encoded",
        "peer",
        target="label",
        task="classification",
        features=["embedding"],
        partition_by="tenant",
        k=K,
    )
    await_encoding(db, connection)
    asked = list(zip(tenants[ROWS:].tolist(), points[ROWS:], strict=True))
    objects = [json.dumps({"tenant": tenant, "embedding": point.tolist()}) for tenant, point in asked]
    predict, by_hand = "SELECT knn.predict('encoded', %s::jsonb)", VOTE.format("%b", "peer WHERE tenant = %s")
    return compared(
        name,
        lambda: [connection.execute(predict, [each]).fetchone() for each in objects],
        lambda: [connection.execute(by_hand, [point, tenant]).fetchone() for tenant, point in asked],
        repeats,
    )


def whole_table(
    db: pgknn.Database, connection: psycopg.Connection, name: str, table: pd.DataFrame, repeats: int
) -> list[str]:
    """One statement predicts for every row of a table of queries. The last column is the label."""
    features, labels = table.iloc[:, :-1].astype(float), pd.factorize(table.iloc[:, -1])[0]
    stored = features[QUERIES:]
    scaled = ((features - stored.mean()) / stored.std(ddof=0).replace(0, np.inf)).to_numpy("f4")
    load_peer(connection, np.arange(len(table)), labels, scaled)
    connection.execute(f"CREATE TEMP TABLE scaled AS SELECT * FROM peer WHERE id <= {QUERIES}")
    connection.execute(f"DELETE FROM peer WHERE id <= {QUERIES}")
    db.create("asked", features[:QUERIES], index=False)
    db.create("encoded", stored, target=labels[QUERIES:], task="classification", k=K, scaling="standard")
    await_encoding(db, connection)
    predict = "SELECT knn.predict('encoded', asked) FROM knn_data.asked ORDER BY id"
    by_hand = f"SELECT ({VOTE.format('scaled.embedding', 'peer')}) FROM scaled ORDER BY id"
    row = compared(
        name,
        lambda: connection.execute(predict).fetchall(),
        lambda: connection.execute(by_hand).fetchall(),
        repeats,
    )
    connection.execute("DROP TABLE scaled; SELECT knn.drop('asked')")
    return row


def tables(folder: Path) -> dict[str, Callable[[], pd.DataFrame]]:
    return {
        "each row of a table; 2,900 x 64": lambda: pd.read_csv(
            folder / "optdigits_train.csv", header=None, nrows=2_900 + QUERIES
        ).add_prefix("x"),
        "each row of a table; 15,000 x 16": lambda: pd.read_csv(
            folder / "letter.csv", nrows=15_000 + QUERIES
        ).iloc[:, ::-1],
    }


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    def measure(name: str) -> list[str]:
        with psycopg.connect(db.url, autocommit=True) as connection:
            register_vector(connection)
            if load := tables(folder).get(name):
                row = whole_table(db, connection, name, load(), repeats)
            else:
                row = one_tenant(db, connection, name, repeats)
            connection.execute("SELECT knn.drop('encoded'); DROP TABLE peer")
        return row

    names = ["one tenant of 1,000, in 300,000 x 64", *tables(folder)]
    header = ["`knn.predict`", "against pgvector by hand", "a row", "by hand", "same answers"]
    print_table(header, (measure(name) for name in names if matching in name))
