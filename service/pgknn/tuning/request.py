"""The options of `tune`, checked against the dataset."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from pgknn.errors import InputError, unknown
from pgknn.features.info import DatasetInfo
from pgknn.features.layout import Layout
from pgknn.features.schema import Schema
from pgknn.features.settings import LEARNED, NAMES, Settings
from pgknn.features.space import axis_weights
from pgknn.features.time_order import TimeOrder
from pgknn.predict.scores import scoring_name
from pgknn.tuning import splits
from pgknn.tuning.forward import Gap, check_gap
from pgknn.tuning.grid import AXES, Axes, check_axes
from pgknn.tuning.selection import RULES

SPLITTERS = ("groups", "order_by", "folds")
OPTIONS = ("cv", "seed", "scoring", "select", "sample", "gap", "where", *SPLITTERS)

ResolveName = Callable[[object, Collection[str], str], str]
"""`(name as typed, valid names, what it names)` to the valid name that is meant. Raises if there is none."""


@dataclass(frozen=True)
class TuneRequest:
    axes: Axes  # empty in a bare tune, which searches the default grid
    scoring: str
    select: str
    cv: splits.Cv
    seed: int
    sample: int | None  # the most rows to validate
    splitter: str | None  # "groups" or "folds", if one was given
    split_column: str | None  # the column that it names
    dropped_feature: str | None  # that column, if it has to stop being a feature
    order_by: list[str]  # the columns by whose time later rows are judged from earlier ones, if any
    gap: Gap
    may_skip_folds: bool  # nothing was said of the grid or the split, so a large table needs only some
    judges_latest: bool  # the dataset's own time order decides the folds, and `cv` does not
    where: dict[str, Any] | None

    def layout(self, schema: Schema) -> Layout:
        return Layout(tuple(each for each in schema.feature_columns if each.name != self.dropped_feature))

    def may_learn_metric(self, settings: Settings) -> bool:
        """`settings` are the dataset's."""
        return not self.axes or LEARNED in self.axes.get("metric", [settings.metric])

    def without_dropped_feature(self, feature_weights: Any) -> Any:
        if not isinstance(feature_weights, dict):
            return feature_weights
        return {name: weight for name, weight in feature_weights.items() if name != self.dropped_feature}


def check_request(
    info: DatasetInfo, time: TimeOrder, options: Mapping[str, Any], resolve: ResolveName
) -> TuneRequest:
    """None stands for an option that was not given. `time` is the dataset's."""
    schema, given = info.schema, {name: value for name, value in options.items() if value is not None}
    for name in options:
        if name in NAMES and name not in AXES:
            raise InputError(f"{name} changes no score, so it is not tuned. Set it with configure.")
        if name not in AXES and name not in OPTIONS:
            raise unknown("option of tune:", name, AXES + OPTIONS)
    axes = check_axes({name: given[name] for name in AXES if name in given}, info.settings)
    scoring = scoring_name(given.get("scoring"), schema.task, scoring_class_weight(axes, info.settings))
    select = _check_select(given.get("select"), scoring, is_bare=not axes)
    for weights in axes.get("feature_weights", ()):
        if weights != LEARNED:
            axis_weights(info.layout, Settings(feature_weights=weights))  # refuses bad ones

    cv = splits.check_cv(given.get("cv", splits.DEFAULT_FOLDS))
    named = _check_splitters(schema, given, resolve)
    order_by = [named.pop("order_by")] if "order_by" in named else []
    splitter, column = next(iter(named.items()), (None, None))
    is_default = not order_by and splitter != "folds" and ("gap" in given or not (named or "cv" in given))
    if is_default:
        order_by = list(time.columns)
    is_own = is_default or (time.evidence is None and tuple(order_by) == time.columns)
    gap = _check_order(schema, order_by, given.get("gap"), cv)
    is_whole = any(each.name == column and not each.companions for each in info.layout.features)
    drops = is_whole and column not in info.requested_features
    if drops and len(schema.features) == 1:
        raise InputError(
            f"{column!r} is the only feature of dataset {schema.name!r}, so it cannot be {splitter}."
        )
    seed, sample = _whole_number("seed", given.get("seed", 0), 0), given.get("sample")
    sample = None if sample is None else _whole_number("sample", sample, 1)
    return TuneRequest(
        axes=axes,
        scoring=scoring,
        select=select,
        cv=cv,
        seed=seed,
        sample=sample,
        splitter=splitter,
        split_column=column,
        dropped_feature=column if drops else None,
        order_by=order_by,
        gap=gap,
        may_skip_folds=not (axes or splitter or order_by or given.keys() & {"cv", "sample"}),
        judges_latest=bool(order_by) and is_own and "cv" not in given,
        where=given.get("where"),
    )


def check_enough_rows(request: TuneRequest, dataset: str, rows: int) -> None:
    """`rows` counts those that have a target and match the filter."""
    among = "" if request.where is None else " that match the filter"
    needed = request.cv if isinstance(request.cv, int) and request.splitter != "folds" else 2
    if rows < needed:
        raise InputError(
            f"cv={request.cv!r} needs {needed} rows with a target, but dataset {dataset!r} has {rows}"
            f"{among}. Lower cv or add rows."
        )
    if (least := min(request.axes.get("k", [1]))) >= rows:
        raise InputError(
            f"The smallest k is {least}, but dataset {dataset!r} has only {rows} rows with a target"
            f"{among}, and a fold has fewer. Lower k or add rows."
        )


def scoring_class_weight(axes: Axes, settings: Settings) -> Any:
    """The `class_weight` that all candidates are scored by: the job's only one, or else the dataset's."""
    tried = axes.get("class_weight", [])
    return tried[0] if len(tried) == 1 else settings.class_weight


def _check_select(select: Any, scoring: str, *, is_bare: bool) -> str:
    if select is None:
        return "brier" if is_bare and scoring == "accuracy" else "best"
    if select not in RULES:
        raise unknown("select:", select, RULES)
    if select == "brier" and scoring != "accuracy":
        raise InputError(f"select='brier' goes with scoring='accuracy', not {scoring!r}. Leave select out.")
    return str(select)


def _check_splitters(schema: Schema, given: Mapping[str, Any], resolve: ResolveName) -> dict[str, str]:
    """The column of each splitter that was given."""
    named = [name for name in SPLITTERS if name in given]
    if len(named) > 1 and "folds" in named:
        raise InputError(f"{named[0]} and folds are two ways to split the rows. Give one.")
    if "folds" in named and "cv" in given:
        raise InputError("folds already decides the folds. Leave cv out.")
    columns: dict[str, str] = {}
    for splitter in named:
        if not isinstance(given[splitter], str | Integral):
            raise InputError(f"{splitter} takes the name of a stored column. Store the values as one first.")
        column = schema.by_name[resolve(given[splitter], schema.by_name, f"column for {splitter}:")]
        if column.name == schema.target or column.type == "vector":
            raise InputError(f"{splitter} cannot be {column.name!r}: it must not be the target or a vector.")
        if column.name in columns.values():
            raise InputError(
                f"{column.name!r} cannot be both groups and order_by. Give it as order_by alone."
            )
        columns[splitter] = column.name
    return columns


def _check_order(schema: Schema, order_by: list[str], gap: Any, cv: splits.Cv) -> Gap:
    """Returns the gap."""
    if order_by and cv == splits.LEAVE_ONE_OUT:
        raise InputError("Leave-one-out would train on the future. With order_by, cv is a number or a share.")
    if gap is None:
        return 0
    if not order_by:
        raise InputError("gap needs an order in time. Give order_by, or the dataset a time, and no folds.")
    checked = check_gap(gap)
    if isinstance(checked, str) and not is_calendar_time(schema, order_by):
        raise InputError(
            f"gap={gap!r} is a duration, but {order_by[0]!r} holds no dates. Give a number of its values."
        )
    return checked


def is_calendar_time(schema: Schema, order_by: list[str]) -> bool:
    return len(order_by) > 1 or schema.by_name[order_by[0]].is_temporal


def _whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
