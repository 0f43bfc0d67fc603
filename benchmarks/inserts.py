"""A one-row INSERT into a dataset's table beside the same into a plain table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psycopg

import pgknn
from benchmarks.timing import duration, print_table, side_by_side

STORED_ROWS = 20_000
INSERTS = 1000  # in each timed run

NUMBERS = [f"x{axis} float8" for axis in range(16)]
TABLES = {
    "16 numbers": NUMBERS,
    "16 numbers, one of them constant": [*NUMBERS[1:], "flat float8"],
    "a vector of 64": ["embedding vector(64)"],
}


def random_rows(columns: Sequence[str], rows: int, seed: int) -> list[list[object]]:
    random = np.random.default_rng(seed)

    def value(column: str) -> object:
        if column.startswith("embedding"):
            return str(random.normal(size=64).round(4).tolist())
        return 1.0 if column.startswith("flat") else random.normal()

    return [[*map(value, columns), f"class {random.integers(3)}"] for _ in range(rows)]


def measure(db: pgknn.Database, name: str, *, attached: bool, repeats: int) -> list[str]:
    columns = TABLES[name]
    names = ", ".join([*(column.split()[0] for column in columns), "label"])
    with psycopg.connect(db.url, autocommit=True) as connection:
        connection.execute("SET synchronous_commit = off")
        for table in ("plain", "application"):
            definition = ", ".join(["id bigserial PRIMARY KEY", *columns, "label text"])
            connection.execute(f"CREATE TABLE {table} ({definition})")
            with connection.cursor().copy(f"COPY {table} ({names}) FROM STDIN") as copy:
                for row in random_rows(columns, STORED_ROWS, seed=0):
                    copy.write_row(row)
        # In SQL, which starts no worker to compete for the cores.
        function, source = ("attach", "application") if attached else ("create", f"SELECT {names} FROM plain")
        connection.execute(f"SELECT knn.{function}('inserted', '{source}', 'label', index => false)")
        rows = random_rows(columns, INSERTS, seed=1)

        def insert(table: str) -> None:
            statement = f"INSERT INTO {table} ({names}) VALUES ({', '.join(['%s'] * len(rows[0]))})"
            cursor = connection.cursor()
            for row in rows:
                cursor.execute(statement, row)

        ds = db["inserted"]
        ours, peer, ratio = side_by_side(
            lambda: insert("application" if attached else "knn_data.inserted"),
            lambda: insert("plain"),
            repeats,
        )
        if [(len(ds),)] != connection.execute("SELECT count(*) FROM plain").fetchall():
            raise AssertionError("the dataset lacks rows that were inserted")
        connection.execute("SELECT knn.drop('inserted'); DROP TABLE plain, application")
    kind = "attached" if attached else "created"
    return [f"{name}, {kind}", f"**{1 / ratio:.2f}**", duration(ours / INSERTS), duration(peer / INSERTS)]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    print_table(
        ["one-row INSERT, `synchronous_commit` off", "times a plain table's", "dataset", "plain table"],
        (
            measure(db, name, attached=attached, repeats=repeats)
            for name in TABLES
            for attached in (True, False)
            if matching in name
        ),
    )
