"""Details where a crowd of rows is equally near, as for a query with nothing filled in."""

import numpy as np
import pandas as pd
import pytest
from psycopg.types.json import Jsonb

from tests.module_database import *  # noqa: F403

LABELS = np.repeat(list("uvwxyz"), [27, 27, 25, 24, 24, 23])


def in_python(ds, query):
    found = ds.predict_details(query).iloc[0]
    return found["probability"], found["set"]


def in_sql(sql, query, columns="probability, set"):
    return sql.execute(f"SELECT {columns} FROM knn.predict_details('d', %s)", [Jsonb(query)]).fetchone()


@pytest.mark.parametrize("first", [{"a": None}, {"a": 3.0}])
def test_a_blank_query_and_a_complete_one_keep_their_own_calibrations(db, sql, first):
    numbers = pd.factorize(LABELS)[0] + np.random.default_rng(0).normal(0, 0.1, 150)
    ds = db.create("d", {"a": numbers, "y": LABELS}, target="y")
    unstored = in_sql(sql, {"a": None})
    ds.predict_details(first)
    for probability, labels in (in_python(ds, {"a": None}), in_sql(sql, {"a": None}), unstored):
        assert probability == pytest.approx(27 / 150, abs=0.005)
        assert probability == pytest.approx(unstored[0])
        assert labels == list("uvwxyz")  # any five cover under 90%
    for probability, labels in (in_sql(sql, {"a": 3.0}), in_python(ds, {"a": 3.0})):
        assert (probability, labels) == (pytest.approx(1, abs=0.02), ["x"])


def test_a_two_valued_feature_gives_the_share_among_the_rows_with_that_value(db, sql):
    labels = np.tile(np.repeat(list("uvwxyz"), [14, 14, 12, 12, 12, 11]), 2)
    ds = db.create("d", {"a": np.arange(150) / 7, "b": np.repeat(["p", "q"], 75), "y": labels}, target="y")
    query = {"a": None, "b": "q"}
    unstored = in_sql(sql, query)
    assert unstored == (pytest.approx(14 / 75, abs=0.005), list("uvwxyz"))
    assert in_python(ds, query) == (pytest.approx(unstored[0]), unstored[1])


def test_an_even_vote_in_one_of_many_crowds_is_about_as_likely_right_as_wrong(db, sql):
    columns = {"a": np.arange(315) / 7, "b": np.repeat(list("abcdefghijklmno"), 21)}
    sizes = np.tile([11, 10], 15)
    ds = db.create("d", columns | {"y": np.repeat(np.tile(["u", "v"], 15), sizes)}, target="y")
    query = {"a": None, "b": "c"}
    (unstored,) = in_sql(sql, query, "probability")
    assert unstored == pytest.approx(11 / 21, abs=0.05)
    assert in_python(ds, query)[0] == pytest.approx(unstored, abs=0.01)


def test_a_blank_querys_interval_covers_the_targets_after_a_complete_query(db, sql):
    numbers = np.random.default_rng(0).normal(size=150)
    ds = db.create("d", {"a": numbers, "y": 2 * numbers}, target="y")
    ds.predict_details({"a": 1.0})
    unstored = in_sql(sql, {"a": None}, "low, high")
    found = ds.predict_details({"a": None}).iloc[0]
    assert (found["low"], found["high"]) == pytest.approx(unstored)
    assert pd.Series(2 * numbers).between(*unstored).mean() == pytest.approx(0.9, abs=0.03)
