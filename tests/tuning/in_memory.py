"""A tune of a frame of numbers, run as the job runs it but with no database, and a frame to run it on."""

from dataclasses import fields
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column, Schema
from pgknn.features.settings import Settings
from pgknn.features.time_order import TimeOrder
from pgknn.tables import resolve_name
from pgknn.tuning.outcome import TuneOutcome
from pgknn.tuning.parts import LearnPart
from pgknn.tuning.plan import make_plan
from pgknn.tuning.request import check_enough_rows, check_request
from pgknn.tuning.rounds import batched, next_round
from pgknn.tuning.row_keys import RowKeys

FEATURES = ["a", "b", "c"]


def table(rows=150, classes=3, seed=0):
    """Rows with no tied distances, columns of unlike sizes, missing values and folds of their own."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, 3))
    signal = features[:, 0] + features[:, 1] + 0.5 * random.normal(size=rows)
    frame = pd.DataFrame(features * [1, 100, 0.1] + [0, 1000, 0], columns=["a", "b", "c"])
    frame.loc[::17, "b"] = np.nan
    edges = np.quantile(signal, np.linspace(0, 1, classes + 1)[1:-1] ** 2) if classes else None
    return frame.assign(y=np.digitize(signal, edges) if classes else signal, fold=np.arange(rows) % 3)


class InMemory:
    """The target is `y`: a regression if it holds floats, unless `task` says otherwise."""

    def __init__(self, rows, features=None, task=None, **settings):
        self.frame = frame = pd.DataFrame(rows)
        task = task or ("regression" if frame["y"].dtype.kind == "f" else "classification")
        columns = tuple(Column(name, "float", "number") for name in frame)
        schema = Schema("t", columns, "id", True, "y", task, tuple(features or frame.columns.drop("y")))
        unused = dict.fromkeys(field.name for field in fields(DatasetInfo))
        used = {"schema": schema, "settings": Settings(**settings), "requested_features": (), "excluded": ()}
        self.info = DatasetInfo(**unused | used)

    def request(self, **options):
        request = check_request(self.info, TimeOrder(), options, resolve_name)
        check_enough_rows(request, "t", self.frame["y"].count())
        return request

    def tune(self, workers=1, **options):
        plan, points = self.plan(self.request(**options))
        learned, scored = {}, []
        while not isinstance(step := next_round(plan, learned, scored, workers), TuneOutcome):
            for part in chain.from_iterable(batched(plan, step, workers)):
                result = part.run(plan, plan.rows(points), lambda: None)
                if isinstance(part, LearnPart):
                    learned[part] = result
                else:
                    scored.append((part, result))
        return step

    def plan(self, request):
        frame, schema = self.frame, self.info.schema
        features = pa.Table.from_pandas(frame[list(schema.features)].astype(float))
        points = request.layout(schema).encode(features, Codebook(), learn=True)
        targets, classes = frame["y"].to_numpy(), None
        if schema.task == "classification":
            classes, targets = np.unique(targets, return_inverse=True)
        split, times = (
            name and pd.factorize(frame[name], sort=True)[0]
            for name in (request.split_column, next(iter(request.order_by), None))
        )
        rows = EncodedRows(np.arange(len(frame)), points, targets.astype(float))
        return make_plan(self.info, request, rows, Codebook(), classes, RowKeys(split=split, times=times), [])


def trials_of(outcome):
    """As `TuneResult.trials`."""
    return pd.DataFrame(
        {**each.settings, "score": each.score, "std": each.std, "train_score": each.train_score}
        for each in outcome.trials
    )


def notes_of(outcome):
    return " ".join(outcome.notes)
