"""Timing pgknn beside its peers, and printing the result."""

import gc
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pgknn

Call = Callable[[], Any]


def timed(call: Call) -> tuple[float, Any]:
    gc.collect()
    time.sleep(0.1)  # the last caller's OpenMP threads spin for a while
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_seconds(call: Call, repeats: int) -> float:
    return statistics.median(timed(call)[0] for _ in range(repeats))


def fastest(peers: Mapping[str, Call]) -> tuple[str, dict[str, float], Any]:
    """Run each peer once. Returns the quickest, everyone's time, and the quickest's answer."""
    runs = {name: timed(call) for name, call in peers.items()}
    best = min(runs, key=lambda name: runs[name][0])
    return best, {name: seconds for name, (seconds, _) in runs.items()}, runs[best][1]


def side_by_side(
    ours: Call, peer: Call, repeats: int, tidy: Call = lambda: None
) -> tuple[float, float, float]:
    """Median seconds for us and the peer, taking turns, and the median ratio of the peer's time to ours."""
    pairs = []
    for _ in range(repeats):
        pairs.append((timed(ours)[0], timed(peer)[0]))
        tidy()
    mine, theirs = zip(*pairs, strict=True)
    return statistics.median(mine), statistics.median(theirs), statistics.median(b / a for a, b in pairs)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time as each is measured."""
    print()
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for cells in rows:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def fresh(db: pgknn.Database, name: str, rows: Any, **options: Any) -> pgknn.Dataset:
    """A new dataset with no index. Replacing one would leave its dead rows behind."""
    if name in db:
        db.drop(name)
    return db.create(name, rows, index=False, **options)
