import numpy as np
import pytest

from pgknn.jobs import payloads


def test_a_payload_survives_packing():
    arrays = {
        "strided": np.arange(12, dtype=np.float32).reshape(3, 4).T,
        "empty": np.empty((0, 5), np.int16),
        "text": np.array(["é", "long\nline"]),
        "dates": np.array(["2020-01-01"], "datetime64[D]"),
    }
    payload = payloads.unpack(
        payloads.pack({"nested": [arrays], "n": np.int64(3), "limit": np.inf, "s": "a\nb"})
    )
    for name, array in payload.pop("nested")[0].items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
        assert array.flags.c_contiguous
    assert payload == {"n": 3, "limit": np.inf, "s": "a\nb"}


def test_a_payload_refuses_objects():
    with pytest.raises(TypeError, match="plain arrays"):
        payloads.pack({"labels": np.array([object()])})
