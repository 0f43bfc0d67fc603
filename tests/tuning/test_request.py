"""Options that a tune refuses before it reads a row."""

import itertools

import numpy as np
import pytest

import pgknn
from tests.tuning.in_memory import InMemory, table

REFUSED = [
    ({"k": 0}, "k must be"),
    ({"k": [1, 2.5]}, "k must be"),
    ({"k": []}, "from 1 to 10,000 values"),
    ({"k": itertools.count(1)}, "from 1 to 10,000 values"),
    ({"k": 10_001}, "up to 10,000"),
    ({"k": range(1, 5002), "ties": ["share", "first"]}, "10,002 candidates"),
    ({"k": 150}, "smallest k is 150.*150 rows"),
    ({"metric": ["manhatan"]}, "Did you mean 'manhattan'"),
    ({"p": [1, 3]}, "minkowski metric only"),
    ({"wieghts": "distance"}, "Did you mean 'weights'"),
    ({"algorithm": "brute"}, "changes no score"),
    ({"feature_weights": {"aa": 2}}, "Did you mean 'a'"),
    ({"scoring": "rmse"}, "scoring for classification"),
    ({"select": "1se"}, "one_se"),
    ({"cv": 1}, "cv must be"),
    ({"cv": 2.5}, "cv must be"),
    ({"cv": 151}, "needs 151 rows.*has 150"),
    ({"seed": -1}, "seed must be"),
    ({"sample": 0}, "sample must be"),
    ({"groups": "fodl"}, "Did you mean 'fold'"),
    ({"groups": "y"}, "target"),
    ({"groups": np.arange(150)}, "name of a stored column"),
    ({"folds": "fold", "order_by": "a"}, "Give one"),
    ({"folds": "fold", "groups": "a"}, "Give one"),
    ({"groups": "a", "order_by": "a"}, "both groups and order_by"),
    ({"gap": 3}, "gap needs an order"),
    ({"order_by": "a", "gap": -1}, "gap is a number"),
    ({"order_by": "a", "gap": "2 months"}, "gap is a number"),
    ({"order_by": "a", "gap": "7 days"}, "holds no dates"),
    ({"folds": "fold", "cv": 3}, "Leave cv out"),
    ({"order_by": "a", "cv": "loo"}, "future"),
]


@pytest.mark.parametrize(("options", "message"), REFUSED)
def test_a_bad_option_is_refused_with_its_cause(options, message):
    with pytest.raises(pgknn.InputError, match=message):
        InMemory(table()).request(**options)
