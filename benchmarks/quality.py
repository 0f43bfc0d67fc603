"""Held-out error after a bare `tune` and `apply`, beside tuned scikit-learn k-NN and gradient boosting.

python -m benchmarks.quality --data FOLDER
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pgknn
from benchmarks import quality_peers
from benchmarks.quality_tables import HEADLINE, OTHERS, TABLES, Table, error, split

DATASET = "pgknn_benchmark_quality"
FLOOR, WORST = 0.87, 1.03  # the geometric mean of the headline ratios, and the largest
NOISE_COLUMNS, NOISE_SEEDS, NOISE_FLOOR = 20, 5, 1.5


def tuned(db: pgknn.Database, training: pd.DataFrame, table: Table) -> pgknn.Dataset:
    task = "classification" if table.has_classes else "regression"
    dataset = db.create(DATASET, training, target=table.target, task=task, index=False, replace=True)
    dataset.tune().wait().apply()
    return dataset


def compare(db: pgknn.Database, table: Table, training: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """Each contender's error, and its seconds from raw rows to predictions."""
    known = training.drop(columns=table.target), training[table.target], table.has_classes
    contenders: dict[str, Callable[[], Any]] = {
        "pgknn": lambda: tuned(db, training, table),
        "knn": lambda: quality_peers.tuned_knn(*known),
        "boosting": lambda: quality_peers.boosting(*known),
    }
    found = {}
    for name, fit in contenders.items():
        started = time.perf_counter()
        predicted = fit().predict(test.drop(columns=table.target))
        found[f"{name}_seconds"] = time.perf_counter() - started
        found[name] = error(test[table.target], predicted, table.has_classes)
    return found | {"learned": float(db[DATASET].settings.feature_weights is not None)}


def measure(db: pgknn.Database, folder: Path, names: list[str], splits: int) -> pd.DataFrame:
    """A row for each table, with means over the splits."""
    rows = {}
    for name in names:
        print(f"Tuning on {name}", file=sys.stderr)
        frame = TABLES[name].read(folder)
        rows[name] = pd.DataFrame(
            compare(db, TABLES[name], *split(frame, seed)) for seed in range(splits)
        ).mean()
    found = pd.DataFrame(rows).T
    found = found.assign(ratio=found["pgknn"] / found["knn"], boosting_ratio=found["boosting"] / found["knn"])
    return found[["ratio", "boosting_ratio", "pgknn", "knn", "learned", *found.filter(like="seconds")]]


def with_noise(db: pgknn.Database, folder: Path) -> pd.DataFrame:
    """pendigits' error on its official test rows, with shuffled copies of its columns added."""
    table = TABLES["pendigits"]
    training = table.read(folder)
    whole = pd.concat(
        [training, Table("pendigits_test.csv", table.target, True).read(folder)], ignore_index=True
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


def report(found: pd.DataFrame) -> bool:
    """Print the figures, and say whether they meet the floor, if they cover all of its tables."""
    print(found.to_string(float_format="{:.4g}".format))
    ours, boosting = np.exp(np.log(found[["ratio", "boosting_ratio"]]).mean())
    print(
        f"Geometric mean of error over tuned scikit-learn k-NN's: pgknn {ours:.3f}, boosting {boosting:.3f}"
    )
    if list(found.index) != list(HEADLINE):
        return True
    is_met = bool(ours <= FLOOR and found["ratio"].max() <= WORST)
    print(f"Floor of {FLOOR}, with none above {WORST}: {'met' if is_met else 'MISSED'}")
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    parser.add_argument("--splits", type=int, default=3, help="75:25 splits of each table")
    parser.add_argument("--only", nargs="+", choices=["headline", "others", "noise", *TABLES], metavar="NAME")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pgknn.DataWarning)
    is_met = True
    with pgknn.connect() as db:
        for part in arguments.only or ["headline", "others", "noise"]:
            if part == "noise":
                means = with_noise(db, arguments.data).mean()
                ratio = means["noisy_tuned"] / means["clean"]
                print(f"pendigits error with {NOISE_COLUMNS} shuffled columns: {means.round(4).to_dict()}")
                print(f"Tuned over clean: {ratio:.2f} (floor {NOISE_FLOOR})")
                is_met &= ratio <= NOISE_FLOOR
            else:
                names = list({"headline": HEADLINE, "others": OTHERS}.get(part, [part]))
                is_met &= report(measure(db, arguments.data, names, arguments.splits))
        db.drop(DATASET)
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
