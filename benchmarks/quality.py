"""Held-out error after a bare `tune` and `apply`, beside tuned scikit-learn k-NN and boosting."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pgknn
from benchmarks import quality_peers
from benchmarks.quality_tables import HEADLINE, OTHERS, TABLES, PublicTable, error, split
from benchmarks.timing import duration, print_table

DATASET = "pgknn_benchmark_quality"
SPLITS, NOISE_COLUMNS, NOISE_SEEDS = 3, 20, 5


def tuned(db: pgknn.Database, training: pd.DataFrame, table: PublicTable) -> pgknn.Dataset:
    task = "classification" if table.has_classes else "regression"
    dataset = db.create(DATASET, training, target=table.target, task=task, index=False, replace=True)
    dataset.tune().wait().apply()
    return dataset


def compare(
    db: pgknn.Database, table: PublicTable, training: pd.DataFrame, test: pd.DataFrame
) -> dict[str, float]:
    """Each contender's error, and its seconds from raw rows to predictions."""
    known = training.drop(columns=table.target), training[table.target], table.has_classes
    contenders: dict[str, Callable[[], Any]] = {
        "pgknn": lambda: tuned(db, training, table),
        "knn": lambda: quality_peers.tuned_knn(*known, in_time_order=table.in_time_order),
        "boosting": lambda: quality_peers.boosting(*known),
    }
    found = {}
    for name, fit in contenders.items():
        started = time.perf_counter()
        predicted = fit().predict(test.drop(columns=table.target))
        found[f"{name}_seconds"] = time.perf_counter() - started
        found[name] = error(test[table.target], predicted, table.has_classes)
    return found


def measure(db: pgknn.Database, folder: Path, names: list[str], splits: int) -> pd.DataFrame:
    """A row for each table, with means over the splits."""
    rows = {}
    for name in names:
        table = TABLES[name]
        frame = table.read(folder)
        rows[name] = pd.DataFrame(
            compare(db, table, *split(frame, seed, in_time_order=table.in_time_order))
            for seed in range(splits)
        ).mean()
    found = pd.DataFrame(rows).T
    return found.assign(ratio=found["pgknn"] / found["knn"], boosting_ratio=found["boosting"] / found["knn"])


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


def report(found: pd.DataFrame) -> None:
    rows = [
        [
            name,
            f"**{row.ratio:.2f}**",
            f"{row.boosting_ratio:.2f}",
            *map(duration, row.filter(like="seconds")),
        ]
        for name, row in found.iterrows()
    ]
    ours, boosting = np.exp(np.log(found[["ratio", "boosting_ratio"]]).mean())
    print_table(
        ["error over tuned scikit-learn k-NN's", "pgknn", "boosting", "pgknn's time", "k-NN's", "boosting's"],
        [*rows, ["geometric mean", f"**{ours:.3f}**", f"{boosting:.3f}", "", "", ""]],
    )


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    for group, tables in {"headline": HEADLINE, "others": OTHERS}.items():
        if names := [name for name in tables if matching in f"{group} {name}"]:
            report(measure(db, folder, names, min(repeats, SPLITS)))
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
