"""What a bare `tune` promises on rows that arrive in time order, beside what later rows get."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import pgknn
from benchmarks.quality_tables import error
from benchmarks.timing import print_table

DATASET = "pgknn_benchmark_time"
CONFIDENCE = 0.9
FLIGHTS_SAMPLED = 20_000
AFTER_DEPARTURE = ["dep_time", "dep_delay", "arr_time", "air_time"]

Workload = tuple[pd.DataFrame, pd.DataFrame, str]
"""The earlier rows, the later rows and the target."""


def air_quality(folder: Path) -> Workload:
    hours = pd.read_csv(folder / "beijing_pm25.csv.gz")
    return hours.query("year < 2014"), hours.query("year == 2014"), "pm2.5"


def delays(last_month: int, unused: list[str]) -> Callable[[Path], Workload]:
    def read(folder: Path) -> Workload:
        flights = pd.read_csv(folder / "nycflights13.csv.gz").drop(columns=unused)
        flights = flights.sample(FLIGHTS_SAMPLED, random_state=0).sort_index().reset_index(drop=True)
        return flights[flights["month"] <= last_month], flights[flights["month"] > last_month], "arr_delay"

    return read


WORKLOADS = {
    "beijing_pm25, 2014": air_quality,
    "nycflights13, from October": delays(9, []),
    "nycflights13 before departure, from October": delays(9, AFTER_DEPARTURE),
    "nycflights13 before departure, from July": delays(6, AFTER_DEPARTURE),
}


def measure(db: pgknn.Database, earlier: pd.DataFrame, later: pd.DataFrame, target: str) -> list[str]:
    dataset = db.create(DATASET, earlier, target=target, index=False, replace=True)
    tuned = dataset.tune().wait()
    tuned.apply()
    later = later.dropna(subset=target)
    truth, queries = later[target], later.drop(columns=target)
    delivered = error(truth, dataset.predict(queries), has_classes=False)
    low, high = dataset.predict_interval(queries, confidence=CONFIDENCE)
    db.drop(DATASET)
    of_mean = error(truth, np.full(len(truth), earlier[target].mean()), has_classes=False)
    coverage = np.mean((low <= truth) & (truth <= high))
    ratio = delivered / tuned.best_score
    return [
        f"{tuned.best_score:.1f}",
        f"{delivered:.1f}",
        f"**{ratio:.2f}**",
        f"{of_mean:.1f}",
        f"{coverage:.3f}",
    ]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    """The figures come from seeded data and no clock, so `repeats` plays no part."""
    print_table(
        ["later rows", "promised RMSE", "delivered", "ratio", "the mean's RMSE", f"coverage at {CONFIDENCE}"],
        ([name, *measure(db, *read(folder))] for name, read in WORKLOADS.items() if matching in name),
    )
