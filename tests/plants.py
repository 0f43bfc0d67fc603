"""A sample dataset named "plants", and its answers in a form that tests can compare."""

import numpy as np
import pandas as pd


def plants(rows, seed=0):
    """Numbers, a category and a vector, with a label that follows from them."""
    random = np.random.default_rng(seed)
    height, leaf = random.normal(size=rows), random.normal(size=(rows, 4)).astype(np.float32)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "height": height,
            "soil": random.choice(["clay", "sand", "peat"], rows),
            "leaf": list(leaf),
            "kind": np.where(height + leaf[:, 0] > 0, "tree", "shrub"),
        }
    )


QUERIES = plants(20, seed=99).drop(columns=["id", "kind"])


def answers(ds, **options):
    """Enough of what a dataset says to tell any two versions of it apart."""
    distances, ids = ds.neighbors(QUERIES, **options)
    shares = ds.predict_proba(QUERIES, **options)
    return len(ds), ids.tolist(), distances.round(9).tolist(), shares.round(9).tolist()


def sql_answers(sql):
    """For each query: the prediction, the neighbours, and whether the search was exact."""
    query = """
        SELECT knn.predict('plants', query), found.*
        FROM jsonb_array_elements(%s) AS query, LATERAL (
            SELECT array_agg(id ORDER BY rank), bool_and(exact) FROM knn.neighbors('plants', query)) AS found
    """
    return sql.execute(query, [QUERIES.to_json(orient="records")]).fetchall()
