"""Columns become axes, and axes become a metric, as the slow reference has it. No database is used."""

from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx  # noqa: PT013

from pgknn.features import encoders
from pgknn.features.codebook import UNSEEN, Codebook
from pgknn.features.layout import Layout
from pgknn.features.schema import Column
from pgknn.features.settings import CHOICES, Settings
from pgknn.features.space import fit_space
from pgknn.search.index import Index
from tests.reference import Reference

SIZE, TOWN = Column("size", "float", "number"), Column("town", "text", "category")
VECTOR = Column("v", "vector", "vector", 3)


def distances(layout, stored, query, **settings):
    """From the query to every stored row, nearest first."""
    codebook, settings = Codebook(), Settings(**settings)
    points = layout.encode(stored, codebook, learn=True)
    space = fit_space(layout, layout.summarise(points, settings.scaling), settings)
    index = Index(space.fill(points), space.metric)
    return index.nearest(space.fill(layout.encode(query, codebook)), len(stored)).distances


@pytest.mark.parametrize("scaling", CHOICES["scaling"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_mixed_features_give_the_references_distances(metric, scaling):
    random = np.random.default_rng(0)
    rows = [
        {"town": town, "v": random.normal(size=3).tolist(), "size": None if town == "b" else random.normal()}
        for town in [*"abcaacc", None] * 3
    ]
    schema = pa.schema({"town": pa.string(), "v": pa.list_(pa.float32(), 3), "size": pa.float64()})
    query = {"town": "new", "v": [0.5, 1, -2], "size": None}
    stored, asked = (pa.Table.from_pylist(each, schema) for each in (rows, [query]))
    found = distances(Layout((TOWN, VECTOR, SIZE)), stored, asked, metric=metric, scaling=scaling)
    kinds = {"town": "category", "v": "vector", "size": "number"}
    reference = Reference(rows, kinds, metric=metric, scaling=scaling)
    assert found == approx(sorted(reference.distance(query, row) for row in rows))


@pytest.mark.parametrize(
    ("type", "value", "axis"),
    [
        ("date", date(1969, 12, 30), -2),
        ("timestamp", datetime(1970, 1, 2, 0, 0, 0, 250_000), 86_400.25),
        ("timestamptz", datetime(1970, 1, 1, 1, tzinfo=UTC), 3_600),
    ],
)
def test_a_date_counts_days_and_a_timestamp_seconds(type, value, axis):
    encoder = encoders.DateEncoder(Column("at", type, "date"))
    axes = encoder.encode(pa.table({"at": [value, None]}))
    np.testing.assert_equal(axes, [[axis], [np.nan]])
    assert encoder.decode(axes[:1]).to_pylist() == [value]


@pytest.mark.parametrize("copies", [1, 20])
def test_a_missing_category_has_a_code_and_a_new_one_has_none(copies):
    layout, codebook = Layout((replace(TOWN, traits={"na_is_missing": True}),)), Codebook()
    layout.encode(pa.table({"town": ["Oslo", None]}), codebook, learn=True)
    codes = layout.encode(pa.table({"town": [None, "NA", "Oslo", "Rome"] * copies}), codebook).codes
    assert codes[:4, 0].tolist() == [1, 1, 0, UNSEEN]


class HourEncoder(encoders.NumericEncoder):
    """A point on the unit circle."""

    width = 2

    def encode(self, table):
        angles = table[self.name].to_numpy() * np.pi / 12
        return np.column_stack([np.cos(angles), np.sin(angles)])

    def decode(self, axes):
        return pa.array(np.arctan2(axes[:, 1], axes[:, 0]) * 12 / np.pi % 24)


def test_a_new_kind_of_feature_needs_only_an_encoder(monkeypatch):
    monkeypatch.setitem(encoders.ENCODERS, "hour", HourEncoder)
    layout = Layout((TOWN, Column("hour", "float", "hour"), SIZE))
    stored = pa.table({"town": ["a"] * 4, "hour": [0.0, 6, 12, 18], "size": [1.0] * 4})
    query = pa.table({"town": ["a"], "hour": [24.0], "size": [1.0]})
    assert layout.axes == {"hour": slice(0, 2), "size": slice(2, 3), "town": slice(3, 4)}
    assert distances(layout, stored, query) == approx([0, 2, 2, 8**0.5], abs=1e-12)
