"""A file that is read in blocks gives what its frame does."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from pgknn.errors import DataWarning, InputError
from pgknn.store import catalog
from pgknn.tables.arrow import blocks

ROWS = 90


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    labels = generator.choice(np.array(["a", "b", None], object), ROWS)
    columns = {"x": generator.normal(size=ROWS), "town": generator.choice(["p", "q r"], ROWS), "y": labels}
    return pd.DataFrame(columns | {"v": generator.integers(9, size=(ROWS, 300)).tolist()})


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 12_000)


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def file(request, frame, tmp_path, small_blocks):
    path = tmp_path / f"rows.{request.param}"
    writers = {
        "csv": lambda: frame.to_csv(path, index=False),
        "jsonl": lambda: path.write_text(
            "\n".join(map(json.dumps, frame.astype(object).where(frame.notna(), None).to_dict("records")))
        ),
        "parquet": lambda: frame.to_parquet(path),
    }
    writers[request.param]()
    return path


@pytest.mark.slow
def test_a_file_in_blocks_gives_the_rows_and_statistics_of_its_frame(db, sql, frame, file):
    streamed, held = (
        db.create(name, rows, target="y", scaling="robust") for name, rows in [("s", file), ("h", frame)]
    )
    assert streamed.upsert(file).tolist() == held.upsert(frame).tolist() == list(range(ROWS, 2 * ROWS))
    pd.testing.assert_frame_equal(streamed.get(range(2 * ROWS)), held.get(range(2 * ROWS)))
    db.create("s", file, target="y", scaling="robust", replace=True)
    db.create("h", frame, target="y", scaling="robust", replace=True)
    first, second = (catalog.describe(sql, name).statistics for name in "sh")
    assert first == second
    assert len(first["v"]["median"]) == 300


def test_a_taken_name_is_refused_before_the_rows_are_read(db):
    db.create("d", {"x": [1.5]})
    with pytest.raises(InputError, match="already exists"):
        db.create("d", io.BytesIO(b"x\n\xff"))


def test_queries_in_blocks_get_the_answers_of_their_frame(db, frame, file):
    dataset = db.create("d", frame, target="y")
    for call in (dataset.predict, dataset.predict_proba, dataset.neighbors, dataset.predict_set):
        np.testing.assert_equal(call(file), call(frame))
    np.testing.assert_equal(dataset.neighbors_within(file, 24), dataset.neighbors_within(frame, 24))
    with pytest.warns(DataWarning, match="not scored"):
        assert dataset.score(file) == dataset.score(frame)


def test_an_upsert_in_blocks_is_all_or_nothing_and_keeps_absent_keys(db, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    dataset = db.create("d", {"id": [f"r{n}" for n in range(30)], "x": [0] * 30, "z": [5] * 30})
    changes = [{"id": f"r{n}", "x": n} for n in range(29)]
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join(map(json.dumps, [*changes, {"id": "r0", "x": 1}])))
    with pytest.raises(InputError, match=r"row 30: 'r0' is a duplicate id"):
        dataset.upsert(path)
    assert dataset.get("r7")["x"].tolist() == [0]
    path.write_text("\n".join(map(json.dumps, [*changes, {"id": "r29", "z": 0.5}, {"id": "new", "x": 1}])))
    dataset.upsert(path)
    assert dataset.get(["r7", "r29"])[["x", "z"]].to_numpy().tolist() == [[7, 5], [0, 0.5]]
    assert len(dataset) == 31


@pytest.mark.parametrize(
    ("stored", "given"),
    [("Z\xfcrich", "Zu\u0308rich"), ("Zu\u0308rich", "Z\xfcrich"), ("a b", "a\xa0b"), ("a\xa0b", "a b")],
)
def test_a_category_that_only_prints_like_a_stored_one_is_read_as_it(db, stored, given):
    dataset = db.create("d", {"town": ["other", stored], "y": ["no", "yes"]}, target="y", k=1)
    for _ in range(3):  # from Postgres, while loading the rows, and from memory
        with pytest.warns(DataWarning, match="'town' has categories that differ from stored ones only in"):
            assert dataset.neighbors({"town": given}).distances.tolist() == [[0]]
    with pytest.warns(DataWarning, match="were read as those"):
        ids = dataset.upsert({"town": given, "y": "yes"})
    assert dataset.get(ids)["town"].tolist() == [stored]
    assert dataset.neighbors({"town": "new town"}).distances.tolist() == [[1]]
