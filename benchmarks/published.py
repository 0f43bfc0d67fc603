"""The test accuracies that Alpaydin published for optdigits and pendigits, for K from 1 to 11."""

from pathlib import Path

import pgknn
from benchmarks.timing import print_table

PERCENT = {
    "optdigits": (65, [98.00, 97.38, 97.83, 97.61, 97.89, 97.77, 97.66, 97.66, 97.72, 97.55, 97.89]),
    "pendigits": (17, [97.74, 97.37, 97.80, 97.66, 97.60, 97.57, 97.54, 97.54, 97.46, 97.48, 97.34]),
}


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    rows = []
    for name, (target, published) in PERCENT.items():
        train, test = folder / f"{name}_train.csv", folder / f"{name}_test.csv"
        ds = db.create(name, train, header=False, target=target, ties="first", scaling="none", replace=True)
        ours = [round(100 * ds.score(test, header=False, k=k), 2) for k in range(1, 12)]
        if ours != published:
            raise AssertionError(f"{name}: pgknn gives {ours}, and the published figures are {published}")
        rows.append([name, *(f"{each:.2f}" for each in ours)])
    print_table(["accuracy, equal to that published; K", *map(str, range(1, 12))], rows)
