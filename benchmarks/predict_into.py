"""`predict_into` on a running worker, from submitting to done, beside a pgvector query for each row."""

from pathlib import Path

import numpy as np
import pandas as pd
import psycopg

import pgknn
from benchmarks.timing import duration, fresh, median_seconds, print_table, timed

STORED = 15_000
K = 5
HAND_WRITTEN = f"""
    CREATE TABLE by_hand AS SELECT q.id, voted.* FROM scaled q, LATERAL (
        SELECT letter, count(*) AS votes
        FROM (SELECT letter FROM scaled_stored ORDER BY v <-> q.v LIMIT {K}) nearest
        GROUP BY letter ORDER BY votes DESC LIMIT 1
    ) voted WHERE q.id >= {STORED}
"""
# The two break a tied vote differently.
AGREEMENT = f"""
    SELECT avg((prediction = letter)::int) FROM by_hand LEFT JOIN suggestions USING (id)
    WHERE votes > {K // 2}
"""


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    name = "letter, 5,000 rows against 15,000 x 16"
    if matching not in name:
        return
    rows = pd.read_csv(folder / "letter.csv").rename(columns={"lettr": "letter"})
    features = [column for column in rows if column != "letter"]
    rows[features] += np.random.default_rng(0).normal(0, 0.01, (len(rows), len(features)))  # so that none tie
    letters = fresh(db, "letters", rows[:STORED], target="letter", k=K, scaling="standard")
    fresh(db, "all_letters", rows, target="letter")
    stored = rows[:STORED]
    scaled = ", ".join(f'("{each}" - {stored[each].mean()}) / {stored[each].std()}' for each in features)
    source = pgknn.Query(f"SELECT * FROM knn_data.all_letters WHERE id >= {STORED}")

    with psycopg.connect(db.url, autocommit=True) as connection:
        connection.execute(f"""
            CREATE TABLE scaled AS
                SELECT id, letter, ARRAY[{scaled}]::vector(16) AS v FROM knn_data.all_letters;
            CREATE TABLE scaled_stored AS SELECT * FROM scaled WHERE id < {STORED};
            ANALYZE scaled, scaled_stored
        """)

        def ours() -> None:
            connection.execute("DROP TABLE IF EXISTS suggestions")
            letters.predict_into("suggestions", source).wait()

        for _ in range(4):  # starts the worker, whose processes each load the kernels
            ours()
        mine, (theirs, _) = median_seconds(ours, repeats), timed(lambda: connection.execute(HAND_WRITTEN))
        if (agreement := connection.execute(AGREEMENT).fetchall()[0][0]) < 0.999:
            raise AssertionError(f"{name}: only {agreement:.2%} of the answers agree")
        connection.execute("DROP TABLE suggestions, by_hand, scaled, scaled_stored")
    print_table(
        ["workload", "predict_into", "a pgvector query for each row", "speed-up"],
        [[name, duration(mine), duration(theirs), f"**{theirs / mine:.0f}x**"]],
    )
