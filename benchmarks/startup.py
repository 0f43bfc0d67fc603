"""What a new process pays: start-up time and peak memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import pgknn
from benchmarks import data
from benchmarks.timing import duration, fresh, median_seconds, print_table, timed
from pgknn.search import jit_policy

PREDICT = """
import sys, numpy, pgknn
pgknn.connect()[sys.argv[1]].predict(numpy.load(sys.argv[2]))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
LOAD_KERNELS = "from pgknn.search import jit_policy; jit_policy.load_or_compile_all()"


def python(db: pgknn.Database, *arguments: str | Path, **variables: str) -> str:
    environment = os.environ | {"PGKNN_DATABASE_URL": db.url} | variables
    return subprocess.run(
        [sys.executable, *arguments], env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def first_call(db: pgknn.Database, arguments: Sequence[str | Path], cache: Path) -> float:
    """Seconds with no kernel compiled. Any compiler that the call left running is then stopped."""
    seconds = timed(lambda: python(db, *arguments, NUMBA_CACHE_DIR=str(cache)))[0]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_compiler = jit_policy.__name__ in process.cmdline()
            if is_compiler and process.environ().get("NUMBA_CACHE_DIR") == str(cache):
                process.kill()
    return seconds


def start_up(db: pgknn.Database, folder: Path, scratch: Path, repeats: int) -> list[list[str]]:
    fresh(db, "penguins", folder / "penguins.csv", target="species")
    (scratch / "bird.csv").write_text("".join((folder / "penguins.csv").read_text().splitlines(True)[:2]))
    one_row = ("-m", "pgknn", "predict", "penguins", scratch / "bird.csv")
    points, labels = data.noise(100_000, 8, 0)
    fresh(db, "fresh", points, target=labels)
    np.save(scratch / "queries.npy", data.noise(10_000, 8, 1)[0])
    batch = ("-c", PREDICT, "fresh", scratch / "queries.npy")
    fresh(db, "manhattan", points, target=labels, metric="manhattan")
    fresh(db, "wide", data.noise(30_000, 384, 0)[0], target=labels[:30_000], metric="cosine")
    np.save(scratch / "wide.npy", data.noise(2_000, 384, 1)[0])
    first_calls = {
        "one-row `pgknn predict`": one_row,
        "10,000 queries on 100,000 x 8": batch,
        "the same, manhattan": ("-c", PREDICT, "manhattan", scratch / "queries.npy"),
        "2,000 queries on 30,000 x 384, cosine": ("-c", PREDICT, "wide", scratch / "wide.npy"),
    }
    seconds = {
        "`import pgknn`": median_seconds(lambda: python(db, "-c", "import pgknn"), repeats),
        "one-row `pgknn predict` on the penguins": median_seconds(lambda: python(db, *one_row), repeats),
        "10,000 queries on 100,000 x 8": median_seconds(lambda: python(db, *batch), repeats),
    }
    for number, (name, call) in enumerate(first_calls.items()):
        seconds[f"first call after install: {name}"] = first_call(db, call, scratch / f"kernels{number}")
    return [[name, duration(each)] for name, each in seconds.items()]


def memory(db: pgknn.Database, name: str, points: np.ndarray, labels: np.ndarray, scratch: Path) -> list[str]:
    """The base is the peak of the same program on a twentieth of the rows, less those rows' share."""
    np.save(scratch / "queries.npy", points[:2000] + 0.1)
    peaks = []
    for rows in (len(points) // 20, len(points)):
        fresh(db, "fresh", points[:rows], target=labels[:rows])
        # Kernels count in the base, though the smaller search might do without them.
        peaks.append(int(python(db, "-c", LOAD_KERNELS + PREDICT, "fresh", scratch / "queries.npy")) * 1024)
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
