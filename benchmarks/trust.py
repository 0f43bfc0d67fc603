"""Coverage of sets and intervals, and flipped labels found: `python -m benchmarks --data FOLDER trust`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data import banking
from benchmarks.quality_tables import TABLES, split
from benchmarks.timing import print_table
from pgknn import Database

SEEDS = range(3)
CONFIDENCE = 0.9
COVERED = ("phoneme", "magic_gamma", "bank_marketing", "letter", "california_housing", "diamonds")
FLIPPED_SHARE = 0.05


def run(db: Database, folder: Path, repeats: int, matching: str) -> None:
    """The figures come from seeded data and no clock, so `repeats` plays no part."""
    print_table(
        ["workload", "coverage at 0.9", "by split", "prediction alone", "mean set size or width"],
        (coverage(db, folder, name) for name in COVERED if matching in f"coverage {name}"),
    )
    print_table(
        ["workload", "pgknn", "cleanlab, 10-NN", "logistic regression", "extra trees", "suggestion right"],
        (flips(db, folder, name) for name in ("letter", "banking77") if matching in f"flips {name}"),
    )


def coverage(db: Database, folder: Path, name: str) -> list[str]:
    table, measured = TABLES[name], []
    frame = table.read(folder)
    for seed in SEEDS:
        training, test = split(frame, seed)
        task = "classification" if table.has_classes else "regression"
        ds = db.create("coverage", training, target=table.target, task=task, index=False, replace=True)
        ds.tune().wait().apply()
        truth = test[table.target].to_numpy()
        if table.has_classes:
            sets = ds.predict_set(test, confidence=CONFIDENCE)
            held = [label in each for label, each in zip(truth, sets, strict=True)]
            measured.append(
                [np.mean(held), np.mean(ds.predict(test) == truth), np.mean(list(map(len, sets)))]
            )
        else:
            low, high = ds.predict_interval(test, confidence=CONFIDENCE)
            measured.append([np.mean((low <= truth) & (truth <= high)), np.nan, np.mean(high - low)])
    db.drop("coverage")
    covered, alone, size = np.mean(measured, axis=0)
    by_split = ", ".join(f"{each[0]:.3f}" for each in measured)
    rest = [f"{alone:.3f}", f"{size:.2f}"] if table.has_classes else ["", f"{size:,.0f}"]
    return [f"coverage {name}", f"{covered:.3f}", by_split, *rest]


def flips(db: Database, folder: Path, name: str) -> list[str]:
    """The share of flipped labels among the rows ranked most suspect, as many as were flipped."""
    if name == "letter":
        frame = TABLES[name].read(folder)
        labels, features = frame.pop(TABLES[name].target), frame
        source = features.assign
        points = ((features - features.mean()) / features.std()).to_numpy()
    else:
        points, labels = banking(folder, "train")
        source = pd.DataFrame({"embedding": list(points)}).assign
    truth, ours, peers, mended = np.unique(labels, return_inverse=True)[1], [], [], []
    for seed in SEEDS:
        given = _flip(truth, seed)
        wrong = given != truth
        ds = db.create("flips", source(label=given), target="label", index=False, replace=True)
        top = ds.audit().wait().findings.query("kind == 'suspect_label'").head(wrong.sum())
        found = top[wrong[top["id"]]]
        ours.append(len(found) / wrong.sum())
        mended.append(np.mean(found["suggested"] == truth[found["id"]]))
        peers.append(list(_cleanlab(points, given, wrong)))
    db.drop("flips")
    figures = [np.mean(ours), *np.mean(peers, axis=0).max(axis=1), np.mean(mended)]
    return [f"flips {name}", *(f"{figure:.3f}" for figure in figures)]


def _flip(truth: np.ndarray, seed: int) -> np.ndarray:
    random, classes, given = np.random.default_rng(seed), truth.max() + 1, truth.copy()
    rows = random.choice(len(truth), int(FLIPPED_SHARE * len(truth)), replace=False)
    given[rows] = (truth[rows] + random.integers(1, classes, len(rows))) % classes
    return given


def _cleanlab(points: np.ndarray, given: np.ndarray, wrong: np.ndarray) -> Iterator[list[float]]:
    """For each model, the share found by each of cleanlab's three scores."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier

    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for model in (
        KNeighborsClassifier(10),
        LogisticRegression(max_iter=1000),
        ExtraTreesClassifier(random_state=0),
    ):
        shares = cross_val_predict(model, points, given, cv=folds, method="predict_proba")
        qualities = (
            get_label_quality_scores(given, shares, method=method)
            for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
        )
        yield [wrong[np.argsort(quality, kind="stable")[: wrong.sum()]].mean() for quality in qualities]
