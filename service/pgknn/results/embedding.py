"""The result of an embed job."""

from dataclasses import asdict, dataclass
from typing import Any

from pgknn.report.blocks import Block, Line
from pgknn.report.formatting import pluralize
from pgknn.results.base import Result


@dataclass(frozen=True, repr=False)
class EmbedResult(Result):
    """What `Dataset.embed` did. It prints as a report.

    Attributes
    ----------
    dataset : str
    rows : int
        How many rows had a text that was not embedded yet.
    texts : int
        How many texts the model was run on. Equal ones count once.

    Examples
    --------
    >>> pgknn.EmbedResult("tickets", rows=3, texts=2)
    Embedded 2 new texts for 3 rows of tickets.
    """

    dataset: str
    rows: int
    texts: int

    def to_dict(self) -> dict[str, Any]:
        """The attributes by name.

        Examples
        --------
        >>> pgknn.EmbedResult("tickets", rows=3, texts=2).to_dict()
        {'dataset': 'tickets', 'rows': 3, 'texts': 2}
        """
        return asdict(self)

    def _blocks(self) -> list[Block]:
        texts, rows = pluralize(self.texts, "new text"), pluralize(self.rows, "row")
        return [Line(f"Embedded {texts} for {rows} of {self.dataset}.", "title")]
