import pyarrow as pa
import pytest

from pgknn.errors import InputError
from pgknn.tables import match_labels


def test_labels_are_matched_to_the_one_stored_class_they_resemble():
    labels, notes = match_labels(pa.array([">50K.", "<=50k", None, "new"]), [">50K", "<=50K"], dataset="d")
    assert labels.to_pylist() == [">50K", "<=50K", None, "new"]
    assert "'>50K.' as '>50K'" in notes[0]
    assert match_labels(pa.array(["a", "A"]), ["a", "A"], dataset="d") == (pa.array(["a", "A"]), ())
    assert "'b' and 'B'" in match_labels(pa.array(["b", "B"]), ["a"], dataset="d")[1][0]
    with pytest.raises(InputError, match=r"'a\.' .*could mean the stored class 'A' or 'a'"):
        match_labels(pa.array(["a."]), ["a", "A"], dataset="d")
