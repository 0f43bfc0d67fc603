"""What a new process pays: start-up time and peak memory."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import pgknn
from benchmarks import data
from benchmarks.timing import duration, fresh, median_seconds, print_table, timed

PREDICT = """
import sys, numpy, pgknn
pgknn.connect()[sys.argv[1]].predict(numpy.load(sys.argv[2]))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def python(db: pgknn.Database, *arguments: str | Path, **variables: str) -> str:
    environment = os.environ | {"PGKNN_DATABASE_URL": db.url} | variables
    return subprocess.run(
        [sys.executable, *arguments], env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def start_up(db: pgknn.Database, folder: Path, scratch: Path, repeats: int) -> list[list[str]]:
    fresh(db, "penguins", folder / "penguins.csv", target="species")
    (scratch / "bird.csv").write_text("".join((folder / "penguins.csv").read_text().splitlines(True)[:2]))
    one_row = ("-m", "pgknn", "predict", "penguins", scratch / "bird.csv")
    points, labels = data.noise(100_000, 8, 0)
    fresh(db, "fresh", points, target=labels)
    np.save(scratch / "queries.npy", data.noise(10_000, 8, 1)[0])
    batch = ("-c", PREDICT, "fresh", scratch / "queries.npy")
    uncompiled = {"NUMBA_CACHE_DIR": str(scratch / "kernels")}
    seconds = {
        "`import pgknn`": median_seconds(lambda: python(db, "-c", "import pgknn"), repeats),
        "one-row `pgknn predict` on the penguins": median_seconds(lambda: python(db, *one_row), repeats),
        "the same, first call after install": timed(lambda: python(db, *one_row, **uncompiled))[0],
        "10,000 queries on 100,000 x 8, first call after install": timed(
            lambda: python(db, *batch, **uncompiled)
        )[0],
        "the same, kernels cached": median_seconds(lambda: python(db, *batch, **uncompiled), repeats),
    }
    return [[name, duration(each)] for name, each in seconds.items()]


def memory(db: pgknn.Database, name: str, points: np.ndarray, labels: np.ndarray, scratch: Path) -> list[str]:
    """The base is the peak of the same program on a twentieth of the rows, less those rows' share."""
    np.save(scratch / "queries.npy", points[:2000] + 0.1)
    peaks = []
    for rows in (len(points) // 20, len(points)):
        fresh(db, "fresh", points[:rows], target=labels[:rows])
        # The lesser of two runs, since the first may compile.
        peaks.append(
            min(int(python(db, "-c", PREDICT, "fresh", scratch / "queries.npy")) for _ in range(2)) * 1024
        )
    above = (peaks[1] - peaks[0]) / 0.95
    megabytes = (f"{each / 1e6:.0f} MB" for each in (points.nbytes, peaks[1] - above, peaks[1]))
    return [name, f"**{above / points.nbytes:.1f}x**", *megabytes]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["a new process", "time"], start_up(db, folder, Path(scratch), repeats))
        datasets = {
            "Fashion-MNIST": data.fashion(folder, "train"),
            "noise 500,000 x 128": data.noise(500_000, 128, 0),
            "noise 2,000,000 x 8": data.noise(2_000_000, 8, 0),
        }
        print_table(
            ["memory of a client that predicts", "above base / raw", "raw features", "base", "peak"],
            (memory(db, name, *each, Path(scratch)) for name, each in datasets.items() if matching in name),
        )
