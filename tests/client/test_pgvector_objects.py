import numpy as np
from pgvector import Bit, HalfVector, SparseVector, Vector


def test_pgvector_objects_are_stored_and_searched_as_their_components(db):
    dataset = db.create("d", [Vector([1, 0, 0]), Vector([0, 1, 1])], target=["a", "b"], k=1)
    (id,) = dataset.upsert(Bit("001"), target="c")
    np.testing.assert_array_equal(dataset.get(id)["vector"][0], [0, 0, 1])
    for _ in range(3):  # from Postgres, while loading the rows, and from memory
        assert dataset.predict(HalfVector([0, 1, 1])).tolist() == ["b"]
        assert dataset.predict({"vector": Vector([1, 0, 0])}).tolist() == ["a"]
        assert dataset.predict([SparseVector({2: 1}, 3), Bit("100")]).tolist() == ["c", "a"]
