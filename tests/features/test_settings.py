import numpy as np
import polars as pl
import pytest

from pgknn import InputError
from pgknn.features.settings import Settings, label_text


@pytest.mark.parametrize(
    ("label", "text"),
    [(True, "true"), (np.False_, "false"), (2.0, "2"), (np.float32(0.1), "0.1"), (2**60 + 1, str(2**60 + 1))],
)
def test_a_label_is_named_as_postgres_prints_it(label, text):
    assert label_text(label) == text


@pytest.mark.parametrize(
    "weights",
    [[1, 2], (1, 2), range(1, 3), np.array([1, 2]), pl.Series([1, 2])],
    ids=lambda each: type(each).__name__,
)
def test_a_vectors_weights_may_be_any_sequence(weights):
    assert Settings().changed({"feature_weights": {"v": weights}}).feature_weights == {"v": [1, 2]}


@pytest.mark.parametrize("weight", ["12", {1, 2}, {1: 2}, np.array(1.0), -1], ids=str)
def test_any_other_weight_is_refused(weight):
    with pytest.raises(InputError, match="weight of feature 'v'"):
        Settings().changed({"feature_weights": {"v": weight}})
