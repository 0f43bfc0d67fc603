"""The result of `Dataset.feature_curves`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pgknn.errors import InputError, unknown
from pgknn.imports import importing
from pgknn.report.blocks import Block, Line, Table
from pgknn.report.feature_curve import FeatureCurve
from pgknn.report.formatting import format_value, rounded
from pgknn.results.base import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from pgknn.report.figure import Destination

MAX_LISTED = 25
MAX_DRAWN = 24


class Importance(NamedTuple):
    """How far one feature moves a stored row from the mean, as a root mean square."""

    distance: float
    adjustment: float | None


@dataclass(frozen=True, repr=False, eq=False)
class FeatureCurves(Result):
    """What a learned metric makes of each feature's values, the most important feature first.

    Attributes
    ----------
    dataset : str
    target : str
        The name of the target column.

    Examples
    --------
    >>> penguins.feature_curves(metric="learned").target
    'species'
    """

    main_table: ClassVar[str] = "curves"

    dataset: str
    target: str
    _importance: dict[str, Importance]
    _curves: list[FeatureCurve]

    @property
    def importance(self) -> "pd.DataFrame":
        """For each `feature`, the `distance` that it moves a row from the mean, as a root mean square.

        A regression has the same for the `adjustment` too.

        Examples
        --------
        >>> list(penguins.feature_curves(metric="learned").importance)
        ['feature', 'distance']
        """
        import pandas as pd

        return pd.DataFrame(self._importance_records())

    @property
    def curves(self) -> "pd.DataFrame":
        """The points of every curve, each measured from its feature's typical value.

        The columns are `feature`, `part` (of a date), `value` (None for a missing one), `distance`, in a
        regression `adjustment`, and the `share` of the rows that lie nearest that value.

        Examples
        --------
        >>> list(penguins.feature_curves(metric="learned").curves)
        ['feature', 'part', 'value', 'distance', 'share']
        """
        import pandas as pd

        numbers = ["distance", *["adjustment"] * self._adjusts, "share"]
        frame = pd.DataFrame(self._points(), columns=["feature", "part", "value", *numbers], dtype=object)
        return frame.astype(dict.fromkeys(numbers, float))

    def plot(self, path: "Destination" = None, *, features: str | Iterable[str] | None = None) -> "Figure":
        """Draw a panel for each curve: how far a value moves a row, and in a regression its adjustment.

        Parameters
        ----------
        path : str or path, optional
            Where to save the picture: .png, .svg or .pdf.
        features : str or list of str, optional
            Up to 24 to draw. By default the 12 most important, or 8 in a regression.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = penguins.feature_curves(metric="learned").plot(features="bill_length_mm")
        >>> figure.axes[0].get_title("left")
        'bill_length_mm'
        """
        with importing():
            from pgknn.report.feature_curves_picture import draw

        drawable = list(dict.fromkeys(each.feature for each in self._curves))
        if not drawable:
            raise InputError(
                f"No feature of dataset {self.dataset!r} has a curve: a vector or a constant has none. "
                "`importance` tells how much each counts."
            )
        names = drawable[: 8 if self._adjusts else 12]
        if features is not None:
            names = list(dict.fromkeys([features] if isinstance(features, str) else features))
        if not 0 < len(names) <= MAX_DRAWN:
            raise InputError(f"plot draws a panel for each feature, so give from 1 to {MAX_DRAWN} of them.")
        for name in set(names).difference(drawable):
            raise unknown("feature with a curve:", name, drawable)
        curves = [each for name in names for each in self._curves if each.feature == name]
        some = f" ({len(names)} of {len(self._importance):,} features)" * (len(names) < len(self._importance))
        return draw(self._title() + some, self.target, curves).save(path)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, with `importance` and `curves` as lists of rows.

        Examples
        --------
        >>> list(penguins.feature_curves(metric="learned").to_dict())
        ['dataset', 'target', 'importance', 'curves']
        """
        tables = {"importance": self._importance_records(), "curves": self._points()}
        return {"dataset": self.dataset, "target": self.target, **tables}

    @property
    def _adjusts(self) -> bool:
        return any(each.adjustment is not None for each in self._importance.values())

    def _importance_records(self) -> list[dict[str, Any]]:
        return [
            {"feature": name, "distance": distance, **({"adjustment": adjustment} if self._adjusts else {})}
            for name, (distance, adjustment) in self._importance.items()
        ]

    def _points(self) -> list[dict[str, Any]]:
        return [
            {
                "feature": curve.feature,
                "part": curve.part,
                "value": value,
                "distance": float(curve.distances[at]),
                **({} if curve.adjustments is None else {"adjustment": float(curve.adjustments[at])}),
                "share": float(curve.shares[at]),
            }
            for curve in self._curves
            for at, value in enumerate(curve.values)
        ]

    def _title(self) -> str:
        return f"{format_value(self.dataset, 24)}: the learned metric for {format_value(self.target, 24)}"

    def _blocks(self) -> list[Block]:
        titles = {each.feature: each.title for each in self._curves if each.part is None}
        rows = [
            [titles.get(name, name), *(rounded(size, 3) for size in sizes if size is not None)]
            for name, sizes in list(self._importance.items())[:MAX_LISTED]
        ]
        header = ["feature", "distance", *["adjustment"] * self._adjusts]
        return [
            Line(self._title(), "title"),
            Table(header, rows, "How far each feature moves a row", len(self._importance)),
            Line("These are root mean squares. `plot` draws each feature's curve.", "muted"),
        ]
