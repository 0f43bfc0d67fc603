"""What leaving each feature out does to one answer, and its table and bars."""

from dataclasses import dataclass
from typing import Any

from pgknn.report.blocks import Amount, Highlight, Table
from pgknn.report.formatting import amount_format, format_number
from pgknn.report.neighborhood import Bars, Neighborhood

MAX_LISTED = 8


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


def table(near: Neighborhood, answers: dict[str, AnswerWithout]) -> Table:
    name, spec = _name_and_format(near.task, answers)

    def cells(answer: AnswerWithout) -> list[object]:
        prediction, change = answer.prediction, Amount(format_number(answer.change, spec))
        if near.task == "regression":
            prediction = Amount(format_number(prediction, amount_format(abs(near.prediction), 5)))
        elif prediction != near.prediction:
            prediction = Highlight(prediction)
        return [change] if near.target is None else [prediction, change]

    rows = [[feature, *cells(answer)] for feature, answer in list(answers.items())[:MAX_LISTED]]
    header = ["without", name] if near.target is None else ["without", near.target, name]
    return Table(header, rows, "Reasons", len(answers))


def bars(task: str, answers: dict[str, AnswerWithout]) -> Bars:
    name, spec = _name_and_format(task, answers)
    changes = {feature: answer.change for feature, answer in answers.items()}
    return Bars(f"{name.capitalize()}\nwithout each feature", changes, spec)


def _name_and_format(task: str, answers: dict[str, AnswerWithout]) -> tuple[str, str]:
    """What a `change` is called, and the format that suits the largest."""
    largest = max(abs(answer.change) for answer in answers.values())
    if task == "regression":
        return "change in prediction", "+" + amount_format(largest, 3)
    if task == "search":
        return "rows replaced", ".0%"
    return "change in winning vote", "+.2%" if largest < 0.01 else "+.1%"
