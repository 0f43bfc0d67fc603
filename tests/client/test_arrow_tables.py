import pytest

import pgknn
from pgknn.engine import answer_tables


@pytest.fixture
def line(db):
    return db.create("line", {"x": [0.5, 1.5, 2.5], "y": [*"abc"]}, target="y", k=1)


def test_a_stream_answers_from_the_rows_as_they_were_at_its_first_table(line, monkeypatch):
    monkeypatch.setattr(answer_tables, "QUERIES_AT_ONCE", 1)
    queries = {"x": [0.5, 2.5]}
    predictions, neighbors = line.iter_predictions(queries), line.iter_neighbors(queries)
    assert next(predictions)["prediction"].to_pylist() == next(neighbors)["y"].to_pylist() == ["a"]
    line.delete(2)
    assert line.predict(queries).tolist() == ["a", "b"]
    assert [table["prediction"].to_pylist() for table in predictions] == [["c"]]
    assert [table["y"].to_pylist() for table in neighbors] == [["c"]]


@pytest.mark.parametrize("given", [{}, {"rows": {"x": 1}, "ids": 0}])
def test_iter_neighbors_takes_either_rows_or_ids(line, given):
    with pytest.raises(pgknn.InputError, match="either rows or ids"):
        next(line.iter_neighbors(**given))
