"""What leaving each feature out does to one answer."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class AnswerWithout:
    """The answer to an `Explanation`'s query when one feature is left out.

    Attributes
    ----------
    prediction : label, float or None
    change : float
        Without the feature, less with it: of the prediction in a regression, and of the predicted label's
        share of the vote in a classification. With no target, the share of the k nearest that are replaced.

    Examples
    --------
    >>> without = penguins.explain(id=17).without["flipper_length_mm"]
    >>> without.prediction, round(without.change, 2)
    ('Chinstrap', -0.87)
    """

    prediction: Any
    change: float
