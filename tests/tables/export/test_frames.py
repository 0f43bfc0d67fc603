import pyarrow as pa

from pgknn.tables import to_frame


def test_frames_keep_large_integers_beside_gaps_and_give_vectors_as_arrays():
    vectors = pa.array([None, [1, 2]], pa.list_(pa.float32(), 2))
    frame = to_frame(pa.table({"n": [2**53 + 1, None], "v": vectors}))
    assert frame["n"][0] == 2**53 + 1
    assert frame["v"][0] is None
    assert frame["v"][1].tolist() == [1, 2]
