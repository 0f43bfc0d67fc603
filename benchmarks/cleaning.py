"""`impute` beside KNNImputer, and `duplicates`: `python -m benchmarks --data FOLDER cleaning`."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer

from benchmarks.quality_tables import TABLES
from benchmarks.startup import python
from benchmarks.timing import duration, fresh, print_table, timed
from pgknn import Database

HIDDEN_SHARE = 0.15
IMPUTED = {"letter": 20_000, "california_housing": 5_000, "winequality_white": 5_000}  # at most so many rows
ROWS, EQUAL_ROWS, NEAR_PAIRS, RADIUS = 1_000_000, 300_000, 1_000, 0.001

DUPLICATES = """
import json, sys, time, pandas, pgknn
def peak():
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM"))
ds, radius = pgknn.connect()["duplicates"], float(sys.argv[1])
ds.duplicates(radius, where={"x0": {">": 2.5}})
base, start = peak(), time.perf_counter()
pairs = ds.duplicates(radius, memory_limit=sys.argv[2])
print(json.dumps([time.perf_counter() - start, base, peak(), len(pairs), pairs["group"].nunique()]))
"""


def run(db: Database, folder: Path, repeats: int, matching: str) -> None:
    """The data is seeded, and each time is of a first call, so `repeats` plays no part."""
    print_table(
        ["impute", "rows", "patterns", "RMSE", "KNNImputer", "ratio", "time", "KNNImputer", "speed-up"],
        (imputation(db, folder, name) for name in IMPUTED if matching in f"impute {name}"),
    )
    if matching in "duplicates":
        print_table(
            ["duplicates, memory_limit", "time", "base", "peak", "pairs", "groups", "as planted"],
            duplicates(db),
        )


def imputation(db: Database, folder: Path, name: str) -> list[str]:
    """Both fill a table from its own rows, with k = 5. Errors are in standard deviations of each column."""
    table, random = TABLES[name], np.random.default_rng(0)
    truth = table.read(folder).drop(columns=table.target).select_dtypes("number").dropna().astype(float)
    truth = truth.sample(min(len(truth), IMPUTED[name]), random_state=0).reset_index(drop=True)
    is_hidden = random.random(truth.shape) < HIDDEN_SHARE
    given = truth.mask(is_hidden)
    means, scales = given.mean(), given.std(ddof=0)
    ds = fresh(db, "gaps", given, features=list(given))
    ours, filled = timed(lambda: ds.impute(given))
    theirs, scaled = timed(lambda: KNNImputer().fit_transform((given - means) / scales))
    db.drop("gaps")
    errors = [
        np.sqrt(np.mean((np.asarray(each) - ((truth - means) / scales).to_numpy())[is_hidden] ** 2))
        for each in ((filled - means) / scales, scaled)
    ]
    counts = (f"{each:,}" for each in (len(truth), len(np.unique(is_hidden, axis=0))))
    quality = *(f"{each:.3f}" for each in errors), f"**{errors[0] / errors[1]:.2f}**"
    return [name, *counts, *quality, duration(ours), duration(theirs), f"**{theirs / ours:.1f}x**"]


def duplicates(db: Database) -> Iterator[list[str]]:
    """Rows of six numbers, among them one huge set of equal rows and some near pairs.

    Each call is in a new process. The base is its peak after a call on a few thousand of the rows.
    """
    random = np.random.default_rng(0)
    points = random.standard_normal((ROWS, 6))
    points[:EQUAL_ROWS] = points[0]
    points[-NEAR_PAIRS:] = points[-2 * NEAR_PAIRS : -NEAR_PAIRS] + RADIUS / 10
    fresh(db, "duplicates", pd.DataFrame(random.permutation(points)).add_prefix("x"))
    planted = [EQUAL_ROWS - 1 + NEAR_PAIRS, 1 + NEAR_PAIRS]
    for limit in ("2 GB", "100 MB"):
        seconds, base, peak, *found = json.loads(python(db, "-c", DUPLICATES, str(RADIUS), limit))
        counts, megabytes = (f"{each:,}" for each in found), (f"{each / 1e6:.0f} MB" for each in (base, peak))
        yield [limit, duration(seconds), *megabytes, *counts, "yes" if found == planted else "NO"]
    db.drop("duplicates")
