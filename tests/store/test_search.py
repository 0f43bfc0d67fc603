"""Batches of queries on their way to Postgres."""

import numpy as np
import pandas as pd
from pytest import approx  # noqa: PT013


def test_each_query_of_a_batch_gets_its_own_vectors(db):
    random = np.random.default_rng(0)
    narrow, wide = (list(np.float32(random.normal(size=(70, width)))) for width in (2, 5))
    rows = pd.DataFrame({"narrow": narrow, "size": random.normal(size=70), "wide": wide})
    ds = db.create("d", rows)
    scanned, expected = (ds.neighbors(rows, k=2, algorithm=each) for each in ("scan", "brute"))
    assert scanned.ids[:, 0].tolist() == list(range(70))
    assert scanned.distances == approx(expected.distances)
