"""`to_estimator` on a dataset with a text feature."""

import pickle

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

TEXTS = ["my card was stolen", "someone took my card", "the parcel is late", "where is my delivery"]
ROWS = pd.DataFrame({"body": TEXTS, "age": [1, 5, 2, 7], "team": ["fraud", "fraud", "post", "post"]})
QUERIES = pd.DataFrame({"body": ["lost my credit card", None], "age": [3, 6]})


@pytest.mark.filterwarnings("ignore::pgknn.DataWarning")
def test_the_copy_and_a_refit_embed_as_the_dataset_does(db):
    ds = db.create("copied", ROWS, target="team", text=["body"], k=3)
    copy = pickle.loads(pickle.dumps(ds.to_estimator()))
    for model in (copy, clone(copy).fit(ROWS)):
        assert_allclose(model.kneighbors(QUERIES), ds.neighbors(QUERIES), rtol=1e-5)
        assert model.predict(QUERIES).tolist() == ds.predict(QUERIES).tolist()
