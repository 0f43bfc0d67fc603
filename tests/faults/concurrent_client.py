"""One of several clients that write, predict and reconfigure at once. It prints what it did, and when."""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
import psycopg

import pgknn

NEAR, FAR = 12, 60
QUERIES = pd.DataFrame({"x": [0.3, 4.4, 9.1], "z": [1.2, 0.1, 2.3]})
CONFIGURATIONS = [
    {"k": 1, "weights": "uniform", "metric": "euclidean", "scaling": "robust", "features": ["x"]},
    {"k": 3, "weights": "distance", "metric": "manhattan", "scaling": "none", "features": ["x", "z"]},
    {"k": 6, "weights": "distance", "metric": "euclidean", "scaling": "standard", "features": ["x"]},
]


def near_rows(version):
    """The only rows that vote. Each write moves and relabels them all."""
    rng = np.random.default_rng(version)
    columns = {"id": rng.permutation(NEAR), "x": 10 * rng.random(NEAR), "z": 3 * rng.random(NEAR)}
    return pd.DataFrame({**columns, "y": version + rng.random(NEAR), "count": 1})


def far_rows(rng):
    """Rows to fight over, in any order. A fraction among the counts retypes that column."""
    ids = NEAR + rng.choice(FAR, FAR // 2, replace=False)
    return pd.DataFrame({"id": ids, "x": 1e6 + ids, "z": 0.5, "y": 0.5, "count": rng.choice([1, 1.5]).item()})


def expected(version, configuration):
    rows, chosen = near_rows(version), CONFIGURATIONS[configuration]
    queries, points = (table[chosen["features"]].to_numpy() for table in (QUERIES, rows))
    distances = np.abs(queries[:, None] - points).sum(axis=2)
    nearest = distances.argsort()[:, : chosen["k"]]
    weights = 1 / np.take_along_axis(distances, nearest, axis=1)
    return np.average(rows["y"].to_numpy()[nearest], weights=weights, axis=1)


def create(db, version, configuration):
    db.create("concurrent", near_rows(version), target="y", replace=True, **CONFIGURATIONS[configuration])


def random_call(db, ds, sql, rng, version):
    configuration = int(rng.integers(len(CONFIGURATIONS)))
    match rng.integers(16):
        case 0:
            create(db, version, configuration)
            return {"version": version, "configuration": configuration}
        case 1 | 2:
            ds.configure(**CONFIGURATIONS[configuration])
            return {"configuration": configuration}
        case 3 | 4 | 5:
            ds.upsert(pd.concat([far_rows(rng), near_rows(version)]))
            return {"version": version}
        case 6:
            ds.upsert(far_rows(rng))
        case 7:
            ds.delete(far_rows(rng)["id"])
        case 8:
            ds.delete(where={"x": {">": 1e6 + FAR / 2}})
        case 9:
            ds.refit()
        case 10:
            query = "SELECT knn.predict_value('concurrent', query) FROM jsonb_array_elements(%s) AS query"
            try:
                return {
                    "answer": [value for (value,) in sql.execute(query, [QUERIES.to_json(orient="records")])]
                }
            except (
                psycopg.errors.SerializationFailure
            ):  # documented, for a statement that a replace overtakes
                pass
        case _:
            return {
                "answer": ds.predict(QUERIES, algorithm=str(rng.choice(["auto", "brute", "scan"]))).tolist()
            }
    return {}


def main(number, turns):
    warnings.simplefilter("ignore", pgknn.DataWarning)
    rng = np.random.default_rng(number)
    with pgknn.connect() as db, psycopg.connect(db.url, autocommit=True) as sql:
        ds = db["concurrent"]
        print(flush=True)
        input()
        for turn in range(turns):
            began = time.monotonic()
            done = random_call(db, ds, sql, rng, version=1 + number * turns + turn)
            print(json.dumps({**done, "began": began, "ended": time.monotonic()}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
