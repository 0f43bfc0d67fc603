"""The public data that the benchmarks read. docs/benchmarks.md lists the files and their authors."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def fashion(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels of the part "train" or "t10k", from `folder` or else from Debian's package."""

    def read(name: str, header_bytes: int) -> np.ndarray:
        path = folder / name if (folder / name).exists() else FASHION / name
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784).astype(np.float32)
    return images, read(f"{part}-labels-idx1-ubyte.gz", 8).astype(np.int64)


def banking(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Embeddings and intents of the part "train" or "test"."""
    embeddings = np.load(folder / "banking77_minilm.npz")[f"x_{part}"].astype(np.float32)
    return embeddings, pd.read_csv(folder / f"banking77_{part}.csv")["category"].to_numpy(object)


def noise(rows: int, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    return random.standard_normal((rows, width), np.float32), random.integers(10, size=rows)


def embeddings(rows: int, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors whose spectrum falls slowly, as those of recent text models do, on random axes."""
    points, labels = noise(rows, width, seed)
    axes = np.linalg.qr(np.random.default_rng(width).standard_normal((width, width), np.float32))[0]
    points = points @ (axes * np.arange(1, width + 1, dtype=np.float32)[:, None] ** -0.3)
    return points / np.linalg.norm(points, axis=1, keepdims=True), labels


def bits(rows: int, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    points, labels = noise(rows, width, seed)
    return (points > 0).astype(np.float32), labels


def as_columns(points: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(points.astype(np.float64)).add_prefix("x")


def adult(folder: Path, part: str) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_csv(folder / f"adult_{part}.csv.gz", header=None, skipinitialspace=True).add_prefix("x")
    # A category, as it is for the peers. A rare null would leave its feature out of the query.
    table = table.replace("?", "not stated")
    return table.iloc[:, :-1], table.iloc[:, -1].str.rstrip(".").to_numpy(object)
