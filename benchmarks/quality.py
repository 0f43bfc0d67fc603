"""Held-out error after a bare `tune` and `apply`, beside tuned scikit-learn k-NN, boosting and CatBoost."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import pgknn
from benchmarks import quality_peers
from benchmarks.quality_tables import DEVELOPMENT, HEADLINE, SMALL, TABLES, PublicTable, error, split
from benchmarks.timing import duration, print_table

DATASET = "pgknn_benchmark_quality"
SPLITS, LARGE_TABLE = 3, 4_000  # a table with more rows is split only once
NOISE_COLUMNS, NOISE_SEEDS = 20, 5
CONTENDERS = ("pgknn", "boosting", "CatBoost", "k-NN")
GROUPS = {
    "headline": list(HEADLINE),
    "small": list(SMALL),
    "others": [name for name in TABLES if name not in (*HEADLINE, *SMALL)],
}


def tuned(db: pgknn.Database, training: pd.DataFrame, table: PublicTable) -> pgknn.Dataset:
    task = "classification" if table.has_classes else "regression"
    dataset = db.create(DATASET, training, target=table.target, task=task, index=False, replace=True)
    dataset.tune().wait().apply()
    return dataset


def compare(
    db: pgknn.Database, table: PublicTable, training: pd.DataFrame, test: pd.DataFrame
) -> dict[tuple[str, str], float]:
    """Each contender's error, its seconds from raw rows to predictions, and for two classes its AUC."""
    known = training.drop(columns=table.target), training[table.target], table.has_classes
    asked, truth = test.drop(columns=table.target), test[table.target]
    contenders: dict[str, Callable[[], Any]] = {
        "pgknn": lambda: tuned(db, training, table),
        "k-NN": lambda: quality_peers.tuned_knn(*known, in_time_order=table.in_time_order),
        "boosting": lambda: quality_peers.boosting(*known),
        "CatBoost": lambda: quality_peers.catboost(*known),
    }
    found = {}
    for name, fit in contenders.items():
        started = time.perf_counter()
        model = fit()
        predicted = np.ravel(model.predict(asked))
        found["seconds", name] = time.perf_counter() - started
        found["error", name] = error(truth, predicted, table.has_classes)
        found["auc", name] = np.nan
        if table.has_classes and truth.nunique() == 2:
            classes = model.classes if name == "pgknn" else model.classes_
            found["auc", name] = roc_auc_score(truth == classes[1], model.predict_proba(asked)[:, 1])
    return found


def measure(db: pgknn.Database, folder: Path, names: list[str], splits: int) -> pd.DataFrame:
    """A row for each table, with means over the splits."""
    rows = {}
    for name in names:
        table = TABLES[name]
        frame = table.read(folder)
        rows[name] = pd.DataFrame(
            compare(db, table, *split(frame, seed, in_time_order=table.in_time_order))
            for seed in range(1 if len(frame) > LARGE_TABLE else splits)
        ).mean()
    return pd.concat(rows, axis=1).T.set_axis(pd.MultiIndex.from_tuples(rows[names[0]].index), axis=1)


def with_noise(db: pgknn.Database, folder: Path) -> pd.DataFrame:
    """pendigits' error on its official test rows, with shuffled copies of its columns added."""
    table = TABLES["pendigits"]
    training = table.read(folder)
    whole = pd.concat(
        [training, PublicTable("pendigits_test.csv", table.target, True).read(folder)], ignore_index=True
    )
    real = whole.columns.drop(table.target)

    def errors(rows: pd.DataFrame, *, tune: bool) -> float:
        known, test = rows.iloc[: len(training)], rows.iloc[len(training) :]
        if tune:
            return 1 - tuned(db, known, table).score(test)
        return 1 - db.create(DATASET, known, target=table.target, index=False, replace=True).score(test)

    found = []
    for seed in range(NOISE_SEEDS):
        random = np.random.default_rng(seed)
        copied = random.choice(real, NOISE_COLUMNS)
        noisy = whole.assign(
            **{f"noise_{n}": random.permutation(whole[name]) for n, name in enumerate(copied)}
        )
        found.append({"noisy": errors(noisy, tune=False), "noisy_tuned": errors(noisy, tune=True)})
    return pd.DataFrame(found).assign(clean=errors(whole, tune=False))


def report(title: str, found: pd.DataFrame) -> None:
    """Error ratios and times: of each table, of all, and apart for those that development did not see."""

    def row(label: str, tables: pd.DataFrame) -> list[str]:
        ratios = np.exp(np.log(tables["error"].div(tables["error", "k-NN"], axis=0)).mean())
        ours, *theirs = (f"{ratios[name]:.{2 + (len(tables) > 1)}f}" for name in CONTENDERS[:-1])
        return [
            label,
            f"**{ours}**",
            *theirs,
            *(duration(tables["seconds", name].sum()) for name in CONTENDERS),
        ]

    is_seen = found.index.isin(DEVELOPMENT)
    rows = [row(name + "*" * (name in DEVELOPMENT), found.loc[[name]]) for name in found.index]
    rows.append(row("geometric mean, total time", found))
    if is_seen.any() and not is_seen.all():
        rows += [row("development tables (*)", found[is_seen]), row("the rest", found[~is_seen])]
    header = f"{title}: error over tuned scikit-learn k-NN's"
    print_table([header, *CONTENDERS[:-1], *(f"{name}'s time" for name in CONTENDERS)], rows)
    if len(areas := found["auc"].dropna()):
        rows = [[name, *(f"{own[each]:.3f}" for each in CONTENDERS)] for name, own in areas.iterrows()]
        print_table([f"{title}: ROC AUC", *CONTENDERS], rows)


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    for group, tables in GROUPS.items():
        if names := [name for name in tables if matching in f"{group} {name}"]:
            report(group, measure(db, folder, names, min(repeats, SPLITS)))
    if matching in "noise":
        means = with_noise(db, folder).mean()
        print_table(
            [
                "pendigits error",
                "clean",
                f"with {NOISE_COLUMNS} shuffled columns",
                "then tuned",
                "tuned / clean",
            ],
            [
                [
                    "",
                    *(f"{means[each]:.4f}" for each in ("clean", "noisy", "noisy_tuned")),
                    f"**{means.noisy_tuned / means.clean:.2f}**",
                ]
            ],
        )
