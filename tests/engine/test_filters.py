"""A filter means the same in whatever objects it is given, or is refused before it can delete anything."""

import datetime as dt
import enum
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgknn

Isle = enum.Enum("Isle", {"DREAM": "Dream"})
DAYS = np.array(["2024-02-03", "2024-03-02"], "datetime64[ns]")


@pytest.fixture
def birds(db):
    rows = {
        "mass": [0.5, 1.5, 2.5, None],
        "isle": ["Dream", "Biscoe", "Torgersen", None],
        "day": [dt.date(2024, 2, 2), dt.date(2024, 2, 3), dt.date(2024, 3, 2), None],
    }
    return db.create("birds", rows)


def matching(birds, where):
    return sorted(birds.neighbors(birds.get([0]), where=where).ids[0])


def test_values_may_come_in_any_collection(birds):
    def chunked(values):
        return pa.chunked_array([values])

    for collect in (pl.Series, pd.Series, pd.Index, pd.Categorical, pa.array, chunked, np.array, iter, set):
        assert matching(birds, {"isle": {"!=": collect(["Dream", "Biscoe"])}}) == [2, 3], collect
        assert matching(birds, {"mass": collect([0.5, 2.5])}) == [0, 2], collect
    for days in (DAYS, pd.Series(DAYS), pl.Series(DAYS), pa.array(DAYS)):
        assert matching(birds, {"day": days}) == [1, 2]


def test_single_values_may_be_of_any_library(birds):
    for isle in (np.str_("Dream"), np.array("Dream"), pa.scalar("Dream"), Isle.DREAM):
        assert matching(birds, {"isle": isle, "mass": Decimal("0.50")}) == [0], isle
    for missing in (None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT"), pa.scalar(None)):
        assert matching(birds, dict.fromkeys(("isle", "mass", "day"), missing)) == [3], missing
    for day in ("2024-02-03", "3 Feb 2024", "Feb 3 2024 00:00", DAYS[0], pd.Timestamp(DAYS[0])):
        assert matching(birds, {"day": {"<": day}}) == [0], day


def test_a_filter_that_would_be_misread_deletes_nothing(birds):
    for where, cause in [
        ({"isle": {"!=": pd.DataFrame({"isle": ["Dream"]})}}, "type DataFrame"),
        ({"isle": {"!=": re.compile("Dream")}}, "type Pattern"),
        ({"isle": pl.col("isle").is_null()}, "type Expr"),
        ({"id": pd.Series([False, False, False, True])}, "is a mask"),
        ({"day": {"<": "03.02.2024"}}, "year first"),
        ({"day": {"<": "3/2/24 10:00"}}, "year first"),
        ({"isle": {"!=": "Draem"}}, "every row would go"),
        ({"isle": {"!=": ["dream", "Biscoe"]}}, "rows that have 'Dream'"),
        ({"isle": {"!=": "Dream "}, "mass": {"<": 2}}, "rows that have 'Dream'"),
        ({"isle": {"!=": "Dream,Biscoe"}, "mass": {"<": 2}}, "rows that have 'Dream'"),
        ({"isle": {"!=": ["Dream", "null"]}}, "rows that have a blank"),
    ]:
        with pytest.raises(pgknn.InputError, match=cause):
            birds.delete(where=where)
    assert birds.delete(where={"isle": {"!=": "Dream"}}) == 3
    assert birds.delete(where={"isle": "Dream"}) == 1


def test_a_clean_up_may_spare_a_value_that_has_no_rows_yet(db):
    dataset = db.create("d", {"x": [0.5, 1.5, 2.5], "v": ["keep1", "keep3", "other"]})
    assert [dataset.delete(where={"v": {"!=": ["keep1", "keep2", "KEEP1"]}}) for _ in range(2)] == [2, 0]
