"""The result of an index job."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pgknn.choices import IndexStatus
from pgknn.report.blocks import Block, KeyValues, Line
from pgknn.results.base import Result

MEASUREMENTS = {  # by column of `knn.indexes`, a label and a format
    "recall": ("recall", "{:.4f}"),
    "target": ("target", "{:g}"),
    "ef_search": ("ef_search", "{}"),
    "changed": ("predictions changed", "{:.2%}"),
    "speed_up": ("speed-up over the scan", "{:.1f}x"),
}


@dataclass(frozen=True, repr=False)
class IndexResult(Result):
    """A dataset's row of `knn.indexes`, as it was when the job ended. It prints as a report.

    Attributes
    ----------
    dataset : str
    status : IndexStatus
    ready : bool
        Whether searches in Postgres use the index. If not, `reason` says why.
    recall, target : float or None
        The recall that was measured, and the one that was asked for.
    ef_search : int or None
        The HNSW search width at which it was measured.
    changed : float or None
        The share of predictions that differ from the exact ones.
    speed_up : float or None
        Over the exact scan.
    reason : str or None
    k, queries, rows : int or None
        The k, the number of queries and the number of stored rows in the measurement.
    index : str or None
        Its name in Postgres.
    bytes : int or None
        Its size.

    Examples
    --------
    >>> result = penguins.create_index(recall=0.9).wait()
    >>> result.target, result.rows
    (0.9, 344)
    >>> penguins.drop_index()
    """

    dataset: str
    status: IndexStatus
    ready: bool
    recall: float | None
    target: float | None
    ef_search: int | None
    changed: float | None
    speed_up: float | None
    reason: str | None
    k: int | None
    queries: int | None
    rows: int | None
    index: str | None
    bytes: int | None

    def to_dict(self) -> dict[str, Any]:
        """The attributes by name.

        Examples
        --------
        >>> penguins.create_index(recall=0.9).wait().to_dict()["target"]
        0.9
        >>> penguins.drop_index()
        """
        return asdict(self)

    def _blocks(self) -> list[Block]:
        row = self.to_dict()
        return [Line(f"Index of {self.dataset}: {_status(row)}", "title"), KeyValues(_measurements(row))]


def index_summary(row: Mapping[str, Any]) -> str:
    """A row of `knn.indexes` on one line."""
    measured = ", ".join(f"{label} {value}" for label, value in _measurements(row).items())
    return _status(row) + (f" ({measured})" if measured else "")


def _status(row: Mapping[str, Any]) -> str:
    return f"{row['status']}. {row['reason']}" if row["reason"] else str(row["status"])


def _measurements(row: Mapping[str, Any]) -> dict[str, str]:
    return {
        label: template.format(row[column])
        for column, (label, template) in MEASUREMENTS.items()
        if row.get(column) is not None
    }
