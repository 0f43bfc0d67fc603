import pickle
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal


@pytest.mark.slow
def test_estimators_pickled_by_the_release_load_and_give_the_same_answers(released_environment):
    command = [sys.executable, "-m", "tests.upgrade.released_estimators"]
    stored = subprocess.check_output(command, env=released_environment)
    assert b"pgknn.model.matrix" in stored
    models, queries, answers = pickle.loads(stored)
    for loaded, (predictions, neighbors) in zip(models, answers, strict=True):
        stored_again = pickle.dumps(loaded)
        assert b"pgknn.model" not in stored_again
        for model in (loaded, pickle.loads(stored_again)):
            assert_array_equal(model.predict(queries), predictions)
            assert_array_equal(model.kneighbors(queries), neighbors)
