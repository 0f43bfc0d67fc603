"""Ids and labels are kept in compact arrays, and come back as they were stored."""

import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize("ids", [range(40), range(-7, 33), range(0, 120, 3), range(2**62, 2**62 + 40)])
def test_ids_of_any_size_are_found_and_listed_as_they_were_given(db, ids):
    ds = db.create("d", {"id": ids[::-1], "x": np.arange(40.0)[::-1]}, k=2, algorithm="brute")
    assert ds.neighbors_of(ids[0]).ids.tolist() == [[ids[1], ids[2]]]
    alike = ids[5] + 2**32  # the same in its low 32 bits
    ds.upsert({"id": alike, "x": 5.25})
    found = ds.neighbors({"x": 5}).ids
    assert (found.tolist(), found.dtype) == ([[ids[5], alike]], np.int64)


def test_more_classes_than_a_byte_can_number_keep_their_labels(db):
    rows = {"x": np.arange(300.0), "y": np.arange(300)}
    ds = db.create("d", rows, target="y", task="classification", k=1)
    for ties in ("share", "first"):
        assert ds.predict(pd.DataFrame(rows), ties=ties).tolist() == list(range(300))
