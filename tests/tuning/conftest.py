import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """Rows with no tied distances, columns of unlike sizes, missing values and folds of their own."""

    def make(rows=150, classes=3, seed=0):
        random = np.random.default_rng(seed)
        features = random.normal(size=(rows, 3))
        signal = features[:, 0] + features[:, 1] + 0.5 * random.normal(size=rows)
        frame = pd.DataFrame(features * [1, 100, 0.1] + [0, 1000, 0], columns=["a", "b", "c"])
        frame.loc[::17, "b"] = np.nan
        edges = np.quantile(signal, np.linspace(0, 1, classes + 1)[1:-1] ** 2) if classes else None
        return frame.assign(y=np.digitize(signal, edges) if classes else signal, fold=np.arange(rows) % 3)

    return make
