"""Forecasts beside statsforecast's AutoETS, from the same origins.

Set STATSFORECAST_PYTHON to the interpreter of an environment that has statsforecast.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pgknn
from benchmarks.timing import duration, fresh, print_table

DATASET = "pgknn_benchmark_forecast"
PEER_HISTORY = 600
PEER_ORIGINS = 33


class Workload(NamedTuple):
    rows: pd.DataFrame  # `time`, `value`, and `series` if there are several
    horizon: int
    season: int  # for the seasonal naive forecast
    peer_season: int  # pgknn is told of none, and AutoETS fits none over 24


def temperatures(folder: Path) -> Workload:
    days = pd.read_csv(folder / "melbourne_min_temp.csv", parse_dates=["Date"])
    return Workload(days.set_axis(["time", "value"], axis=1), 14, 365, 1)


def air_quality(folder: Path) -> Workload:
    hours = pd.read_csv(folder / "beijing_pm25.csv.gz")
    times = pd.to_datetime(hours[["year", "month", "day", "hour"]])
    return Workload(pd.DataFrame({"time": times, "value": hours["pm2.5"]}), 24, 24, 24)


def flights(folder: Path) -> Workload:
    days = pd.to_datetime(pd.read_csv(folder / "nycflights13.csv.gz", usecols=["year", "month", "day"]))
    return Workload(days.value_counts().sort_index().rename_axis("time").reset_index(name="value"), 14, 7, 7)


def shops(_: Path) -> Workload:
    """Made up: a wandering trend, times a season, times noise. Each has 4 to 7 years."""
    random, frames = np.random.default_rng(0), []
    for shop in range(1000):
        months = np.arange(12 * random.integers(4, 8))
        trend = 100 * np.exp(random.normal(random.normal(0.006, 0.005), 0.01, len(months)).cumsum())
        wave = np.sin(2 * np.pi * (months / 12 + random.random())) * random.uniform(0.1, 0.3)
        season = 1 + wave + random.normal(0, 0.05, 12)[months % 12]
        values = trend * season * random.normal(1, random.uniform(0.02, 0.06), len(months))
        times = (np.datetime64("2025-01") - len(months) + months).astype("M8[us]")
        frames.append(pd.DataFrame({"series": shop, "time": times, "value": values}))
    return Workload(pd.concat(frames, ignore_index=True), 12, 12, 12)


WORKLOADS = {
    "melbourne_min_temp, 14 days": temperatures,
    "beijing_pm25, 24 hours": air_quality,
    "nycflights13's flights a day, 14 days": flights,
    "1,000 made-up monthly series, 12 months": shops,
}


def auto_ets(histories: list[np.ndarray], workload: Workload) -> tuple[np.ndarray, float]:
    """Its prediction, low and high as (3, origins, steps), and its CPU seconds for one forecast."""
    asked = {
        "histories": [each[-PEER_HISTORY:].tolist() for each in histories],
        "season": workload.peer_season,
        "horizon": workload.horizon,
    }
    python = os.environ.get("STATSFORECAST_PYTHON", sys.executable)
    command = [python, "-P", str(Path(__file__).with_name("forecast_peer.py"))]
    found = json.loads(subprocess.check_output(command, input=json.dumps(asked), text=True))
    return np.array(found["answers"]).transpose(1, 0, 2), found["seconds"]


def timed_forecast(dataset: pgknn.Dataset, horizon: int, **options: Any) -> tuple[float, pd.DataFrame]:
    start = time.process_time()
    found = dataset.forecast(horizon, **options)
    return time.process_time() - start, found


def rolling_origins(db: pgknn.Database, workload: Workload) -> tuple[list[np.ndarray], pd.DataFrame, float]:
    """The histories before some origins, our forecasts from them, and our CPU seconds for one."""
    rows, horizon = workload.rows, workload.horizon
    dataset = fresh(db, DATASET, rows, target="value", task="regression")
    made = dataset.backtest(horizon).forecasts
    origins = np.unique(np.linspace(0, len(made) // horizon - 1, PEER_ORIGINS).astype(int))
    made = made[np.isin(made.index // horizon, origins)]
    values = rows.set_index("time")["value"].asfreq(rows["time"].diff().min())
    histories = [values[values.index < first].interpolate().dropna() for first in made["time"][::horizon]]
    return [each.to_numpy(float) for each in histories], made, timed_forecast(dataset, horizon)[0]


def last_year(db: pgknn.Database, workload: Workload) -> tuple[list[np.ndarray], pd.DataFrame, float]:
    """As `rolling_origins`, from one origin in each series. The peer has time for only some."""
    rows = workload.rows
    dataset = fresh(db, DATASET, rows, target="value", partition_by="series")
    seconds, made = timed_forecast(dataset, workload.horizon, where={"time": {"<": "2024-01-01"}})
    made = made.merge(rows.rename(columns={"value": "actual"})).query("series < 60")
    earlier = rows[(rows["time"] < "2024") & (rows["series"] < 60)].groupby("series")["value"]
    return [each.to_numpy() for _, each in earlier], made, seconds / rows["series"].nunique()


def measure(db: pgknn.Database, workload: Workload) -> tuple[float, list[str]]:
    histories, made, seconds = (last_year if "series" in workload.rows else rolling_origins)(db, workload)
    db.drop(DATASET)
    actual, *ours = made[["actual", "prediction", "low", "high"]].to_numpy().T.reshape(4, len(histories), -1)
    theirs, peer_seconds = auto_ets(histories, workload)
    naive = np.array([np.resize(each[-workload.season :], workload.horizon) for each in histories])
    mine, peer, baseline = (np.sqrt(np.nanmean((each - actual) ** 2)) for each in (ours[0], theirs[0], naive))
    covered = (((low <= actual) & (actual <= high))[~np.isnan(actual)] for _, low, high in (ours, theirs))
    errors = [f"{mine / baseline:.2f}", f"{peer / baseline:.2f}", f"**{mine / peer:.2f}**"]
    return mine / peer, [
        *errors,
        *(f"{each.mean():.2f}" for each in covered),
        *map(duration, (seconds, peer_seconds)),
    ]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    """Errors are RMSE over the seasonal naive forecast's, and times are CPU time for one series."""
    found = {name: measure(db, read(folder)) for name, read in WORKLOADS.items() if matching in name}
    print_table(
        ["series, steps ahead", "error", "AutoETS", "ratio", "coverage at 0.9", "AutoETS", "time", "AutoETS"],
        ([name, *cells] for name, (_, cells) in found.items()),
    )
    if found:
        print(
            f"\nGeometric mean of the ratios: {np.exp(np.mean([np.log(r) for r, _ in found.values()])):.2f}"
        )
