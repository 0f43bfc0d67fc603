"""Tunes on a Celery worker, from submit to result: a bare one, and a K sweep beside scikit-learn."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import pgknn
from benchmarks.timing import duration, fresh, median_seconds, print_table, side_by_side, timed

KS = range(1, 51)
WEIGHTS = ["uniform", "distance"]


def grid_search(points: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> float:
    model = Pipeline([("scale", StandardScaler()), ("knn", KNeighborsClassifier())])
    grid = {"knn__n_neighbors": KS, "knn__weights": WEIGHTS}
    return (
        GridSearchCV(model, grid, cv=PredefinedSplit(folds), n_jobs=-1, refit=False)
        .fit(points, labels)
        .best_score_
    )


def one_search_a_fold(points: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> float:
    """What an expert would write. It has no training scores and no tie rules."""
    scores = np.zeros((len(WEIGHTS), len(KS)))
    for fold in np.unique(folds):
        held = folds == fold
        scaled = StandardScaler().fit(points[~held]).transform(points)
        distances, rows = (
            NearestNeighbors(n_neighbors=KS[-1], n_jobs=-1).fit(scaled[~held]).kneighbors(scaled[held])
        )
        voted, queries = labels[~held][rows], np.arange(held.sum())
        for by_k, weights in zip(
            scores, (np.ones_like(distances), 1 / np.maximum(distances, 1e-12)), strict=True
        ):
            totals = np.zeros((len(queries), labels.max() + 1))
            for place in range(len(KS)):
                totals[queries, voted[:, place]] += weights[:, place]
                by_k[place] += np.mean(totals.argmax(axis=1) == labels[held])
    return scores.max() / len(np.unique(folds))


def bare_tune(db: pgknn.Database, folder: Path, repeats: int) -> None:
    ds = fresh(db, "penguins", folder / "penguins.csv", target="species")
    result = ds.tune().wait()  # starts the worker
    ds.tune().wait()
    seconds = median_seconds(lambda: ds.tune().wait(), repeats)
    print_table(
        ["a bare `tune`, the worker up", "time", "candidates", "best accuracy"],
        [["penguins", duration(seconds), f"{len(result.candidates):,}", f"{result.best_score:.4f}"]],
    )


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    bare_tune(db, folder, repeats)
    table = pd.read_csv(folder / "letter.csv")
    folds = np.random.default_rng(0).permutation(len(table)) % 5
    arrays = table.drop(columns="lettr").to_numpy(float), pd.factorize(table["lettr"])[0], folds
    ds = fresh(db, "letter", table.assign(fold=folds), target="lettr")

    def ours() -> float:
        return ds.tune(k=KS, weights=WEIGHTS, folds="fold").wait().best_score

    best, expert_best = ours(), one_search_a_fold(*arrays)
    mine, expert, ratio = side_by_side(ours, lambda: one_search_a_fold(*arrays), repeats)
    rows = [["pgknn", "", duration(mine), f"{best:.4f}"]]
    rows += [
        [
            "one scikit-learn search a fold, then numpy",
            f"**{ratio:.1f}x**",
            duration(expert),
            f"{expert_best:.4f}",
        ]
    ]
    if matching in "GridSearchCV":
        seconds, grid_best = timed(lambda: grid_search(*arrays))
        rows += [
            ["`GridSearchCV` (one run)", f"**{seconds / mine:.0f}x**", duration(seconds), f"{grid_best:.4f}"]
        ]
    print_table(["letter: K 1..50, 2 weightings, 5 folds", "ratio", "time", "best accuracy"], rows)
    if abs(best - expert_best) > 0.002:  # letter is full of ties, which the two break differently
        raise AssertionError("pgknn and scikit-learn disagree on the best score")
