"""The result of a learn job."""

from dataclasses import asdict, dataclass
from typing import Any

from pgknn.report.blocks import Block, Line
from pgknn.results.base import Result


@dataclass(frozen=True, repr=False)
class LearnResult(Result):
    """What the job did that SQL queues for `metric => 'learned'`. It prints as a report.

    Attributes
    ----------
    dataset : str
    learned : bool
        False if by then the dataset had another metric, or had got a learned one in another way.

    Examples
    --------
    >>> pgknn.LearnResult("penguins", learned=True).learned
    True
    """

    dataset: str
    learned: bool

    def to_dict(self) -> dict[str, Any]:
        """The attributes by name.

        Examples
        --------
        >>> pgknn.LearnResult("penguins", learned=True).to_dict()
        {'dataset': 'penguins', 'learned': True}
        """
        return asdict(self)

    def _blocks(self) -> list[Block]:
        outcome = "has its learned metric" if self.learned else "no longer needed a metric learned"
        return [Line(f"{self.dataset} {outcome}.", "title")]
