"""`fit` and `predict` on a few hundred rows, where overheads decide, beside scikit-learn's estimators."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, neighbors
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pgknn
from benchmarks import data
from benchmarks.timing import Call, duration, fresh, print_table
from pgknn import estimators

CALLS = 8  # of each side, for each repeat
PAIRS = {
    "classifier": (estimators.KNNClassifier, neighbors.KNeighborsClassifier),
    "regressor": (estimators.KNNRegressor, neighbors.KNeighborsRegressor),
    "`NearestNeighbors`": (estimators.NearestNeighbors, neighbors.NearestNeighbors),
}


def workloads() -> dict[str, tuple[str, Any, Any]]:
    """By name, the kind of estimator, X and y."""
    narrow, classes = data.noise(500, 4, 0)
    digits, numerals = datasets.load_digits(return_X_y=True)
    tables = {
        "noise": ("classifier", narrow.astype(np.float64), classes),
        "breast cancer": ("classifier", *datasets.load_breast_cancer(return_X_y=True)),
        "breast cancer, a frame": (
            "classifier",
            *datasets.load_breast_cancer(return_X_y=True, as_frame=True),
        ),
        "digits": ("classifier", digits[:800], numerals[:800]),
        "diabetes": ("regressor", *datasets.load_diabetes(return_X_y=True)),
        "diabetes, a frame": ("regressor", *datasets.load_diabetes(return_X_y=True, as_frame=True)),
        "narrow noise": ("`NearestNeighbors`", *data.noise(300, 8, 0)),
        "wide noise": ("`NearestNeighbors`", *data.noise(800, 256, 0)),
    }
    return {f"{kind}, {name}, {len(X)} x {X.shape[1]}": (kind, X, y) for name, (kind, X, y) in tables.items()}


def calls(name: str) -> list[Call]:
    """Ours and scikit-learn's. Each fits on three quarters of the rows, and answers for the rest."""
    kind, X, y = workloads()[name]
    train, test, targets, _ = train_test_split(X, y, random_state=0)
    if kind == "`NearestNeighbors`":
        return [lambda make=make: make().fit(train).kneighbors(test)[0] for make in PAIRS[kind]]
    return [lambda make=make: make().fit(train, targets).predict(test) for make in PAIRS[kind]]


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_medians(pair: list[Call], repeats: int) -> list[float]:
    """In runs of calls, since scikit-learn's OpenMP threads spin for a while after one."""
    ours, theirs = (np.asarray(call(), np.float64) for call in pair)
    if np.isclose(ours, theirs, rtol=1e-4).mean() < 0.98:  # they order rows that tie differently
        raise AssertionError("pgknn and scikit-learn disagree")
    times: list[list[float]] = [[], []]
    for _ in range(repeats):
        for own, call in zip(times, pair, strict=True):
            time.sleep(0.03)
            own += [seconds(call) for _ in range(CALLS)]
    return [statistics.median(own) for own in times]


def first_call(name: str, side: int) -> float:
    """In a new process, which has done its imports."""
    command = [sys.executable, "-m", __name__, name, str(side)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def compared(mine: float, theirs: float) -> list[str]:
    return [f"**{theirs / mine:.1f}x**", duration(mine), duration(theirs)]


def of_dataset(db: pgknn.Database, repeats: int) -> Iterator[list[str]]:
    X, y = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
    train, test, targets, _ = train_test_split(X, y, random_state=0)
    ds = fresh(db, "small", pd.concat([train, targets], axis=1), target="target", k=5, scaling="standard")

    def theirs() -> Any:
        return make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier()).fit(train, targets)

    models = ds.to_estimator(), theirs()
    made = [lambda make=make: make().predict(test) for make in (ds.to_estimator, theirs)]
    yield ["`to_estimator` and `predict`", *compared(*warm_medians(made, repeats))]
    asked = [lambda model=model: model.predict(test) for model in models]
    yield ["`predict` alone", *compared(*warm_medians(asked, repeats))]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    names, header = [name for name in workloads() if matching in name], ["ratio", "pgknn", "scikit-learn"]
    print_table(
        ["`fit` and `predict`", *header],
        ([name, *compared(*warm_medians(calls(name), repeats))] for name in names),
    )
    print_table(
        ["the first in a new process (one run)", *header],
        ([name, *compared(first_call(name, 0), first_call(name, 1))] for name in names[1::2]),
    )
    print_table(["a dataset of breast cancer, beside a scaler and k-NN", *header], of_dataset(db, repeats))


if __name__ == "__main__":
    print(seconds(calls(sys.argv[1])[int(sys.argv[2])]))
