"""The result of a predict_into job."""

from dataclasses import asdict, dataclass
from typing import Any

from pgknn.report.blocks import Block, Line
from pgknn.report.formatting import pluralize
from pgknn.results.base import Result


@dataclass(frozen=True, repr=False)
class PredictIntoResult(Result):
    """The table that `Dataset.predict_into` wrote. It prints as a report.

    Attributes
    ----------
    dataset : str
    table : str
        Its name with its schema, quoted for SQL.
    rows : int
        One for each row of the source.
    unanswered : int
        Those whose prediction is null: they cannot be measured, or no stored row could vote on them.

    Examples
    --------
    >>> result = penguins.predict_into("example_species", "knn_data.example_penguins", replace=True).wait()
    >>> result.table, result.rows, result.unanswered
    ('public.example_species', 344, 0)
    """

    dataset: str
    table: str
    rows: int
    unanswered: int

    def to_dict(self) -> dict[str, Any]:
        """The attributes by name.

        Examples
        --------
        >>> job = penguins.predict_into("example_species", "knn_data.example_penguins", replace=True)
        >>> job.wait().to_dict()["rows"]
        344
        """
        return asdict(self)

    def _blocks(self) -> list[Block]:
        gaps = f", {self.unanswered:,} with no prediction" if self.unanswered else ""
        return [Line(f"Wrote {pluralize(self.rows, 'row')} to {self.table}{gaps}.", "title")]
