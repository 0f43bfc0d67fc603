"""scikit-learn's checks of X and y. They outlast a small search, so plainly valid input skips most."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

from pgknn.errors import InputError
from pgknn.features.schema import MAX_MAGNITUDE
from pgknn.imports import if_imported


def checked_rows(estimator: Any, X: Any, *, fitting: bool) -> NDArray[Any]:
    """`X` as C-ordered floats, copied if `fitting`. Its width and names are then noted, or else checked."""
    values = _plain_array(X)
    if values is not None and values.ndim == 2 and values.dtype.kind in "fiub":
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        rows: NDArray[Any] = np.array(values, dtype, order="C", copy=fitting or None)
        if _is_in_range(rows):
            is_named = values is not X or hasattr(estimator, "feature_names_in_")
            if fitting and not is_named:
                estimator.n_features_in_ = rows.shape[1]
            elif is_named or rows.shape[1] != estimator.n_features_in_:
                validate_data(estimator, X, skip_check_array=True, reset=fitting)
            return rows
    rows = validate_data(estimator, X, dtype=[np.float64, np.float32], order="C", copy=fitting, reset=fitting)
    if not _is_in_range(rows):
        raise InputError(f"X holds a value beyond ±{MAX_MAGNITUDE:g}. Scale it down.")
    return rows


def checked_training(estimator: Any, X: Any, y: Any, *, numeric: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """A copy of `X` as `checked_rows` gives it, and `y` as an array."""
    targets = _plain_array(y)
    if targets is None or targets.ndim != 1 or targets.dtype.kind not in "fiub" or not _is_in_range(targets):
        targets = validate_data(estimator, y=y, multi_output=True, y_numeric=numeric)
    if not isinstance(targets, np.ndarray):
        raise InputError("A sparse y is not supported. Pass y.toarray().")
    rows = checked_rows(estimator, X, fitting=True)
    if len(rows) != len(targets):
        check_consistent_length(rows, targets)
    return rows, targets


def coded_labels(labels: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[np.intp]]]:
    """For each column of `labels`, its classes and each row's class number."""
    is_plain = labels.ndim == 1 and labels.dtype.kind in "iubU"
    if not is_plain:
        check_classification_targets(labels)
    coded = [np.unique(column, return_inverse=True) for column in labels.reshape(len(labels), -1).T]
    if is_plain and 2 * len(coded[0][0]) >= len(labels):  # scikit-learn warns of so many classes
        check_classification_targets(labels)
    return coded


def _plain_array(given: Any) -> NDArray[Any] | None:
    """The values of a numpy array or of pandas, unless there are none. A subclass may mean something else."""
    pandas = if_imported("pandas")
    if pandas and type(given) in (pandas.DataFrame, pandas.Series):
        given = given.to_numpy()
    return given if type(given) is np.ndarray and given.size else None


def _is_in_range(values: NDArray[Any]) -> bool:
    """False for NaN too."""
    return float(values.min()) >= -MAX_MAGNITUDE and float(values.max()) <= MAX_MAGNITUDE
