"""The fitted curve of a regression on one feature."""

import numpy as np
import pandas as pd
import pytest

import pgknn


def test_a_curve_has_a_point_at_each_step_and_at_both_ends(db, algorithm):
    rows = {"x": [1, 1.2, 3.2, 4, 5.1], "y": [23, 17, 12, 27, 8]}
    ds = db.create("series", rows, target="y", task="regression", scaling="none", algorithm=algorithm)
    curve = ds.smooth(0, 6, step=0.1, k=4)
    assert len(curve) == 61
    assert curve.iloc[[0, 3, -1]].to_numpy().tolist() == [[0, 19.75], [0.3, 19.75], [6, 16]]


def test_a_series_is_smoothed_over_dates(db):
    days = pd.date_range("2020-01-01", periods=30).date
    ds = db.create("weather", pd.DataFrame({"day": days, "warmth": np.arange(30) / 2}), target="warmth", k=3)
    curve = ds.smooth("2020-01-02", "2020-01-16", step="7D")
    assert curve["day"].dt.day.tolist() == [2, 9, 16]
    assert curve["prediction"].tolist() == [0.5, 4, 7.5]
    assert len(ds.smooth()) == 30
    for step in ("6h", "-1D", "weekly"):
        with pytest.raises(pgknn.InputError, match="step"):
            ds.smooth(step=step)
