"""An adapter for each way to query a dataset, all with the same methods.

Queries are dicts, and each method returns a list with one answer for each. Options are Python's: any setting,
`features` and `where`. Labels and ids come back in their stored types, and an answer that nobody voted on is
None.
"""

import json
import re
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

import pgknn
from pgknn.estimators import KNNClassifier, KNNRegressor
from tests.sql_dataset import SqlDataset, raises_sqlstate

CLIENT_PATHS = {
    "auto": {},
    "brute": {"algorithm": "brute"},
    "kd_tree": {"algorithm": "kd_tree"},
    "ball_tree": {"algorithm": "ball_tree"},
    "streamed": {"algorithm": "brute", "memory_limit": 1},
    "scan": {"algorithm": "scan"},
}
INTERFACES = [*CLIENT_PATHS, "sql", "cli"]

also_on_estimators = pytest.mark.parametrize("interface", [*INTERFACES, "estimator"])
"""For a case on unscaled numbers with no filter, whose ties `ties="first"` would settle the same way."""


class Interface:
    """Subclasses give `predict`, `votes`, `neighbors`, `neighbors_of`, `raises` and `warns`."""

    def __init__(self, dataset):
        self.dataset = dataset

    def ids(self, *queries, **options):
        return [ids for ids, _ in self.neighbors(*queries, **options)]

    def distances(self, *queries, **options):
        return [distances for _, distances in self.neighbors(*queries, **options)]

    def answers(self, queries, task, **options):
        """For each query, its prediction, neighbours and votes."""
        votes = self.votes(*queries, **options) if task == "classification" else [None] * len(queries)
        return list(
            zip(self.predict(*queries, **options), self.neighbors(*queries, **options), votes, strict=True)
        )

    def parse_labels(self, texts):
        """Labels that came as text, in their stored type."""
        are_text = isinstance(self.dataset.classes[0], str)
        return [text if are_text or text is None else json.loads(text) for text in texts]


def reference_answers(reference, queries, keep=lambda row: True):
    """What `Interface.answers` must equal. `keep` says which rows match the filter."""
    answers = []
    for query in queries:
        distances, ids = reference.neighbors(query, keep)
        neighbors = ids, pytest.approx(distances, rel=1e-7, abs=1e-12)
        votes = pytest.approx(reference.shares(query, keep)) if reference.task == "classification" else None
        answers.append((pytest.approx(reference.predict(query, keep)), neighbors, votes))
    return answers


def nonzero_shares(labels, shares):
    return {label: share for label, share in zip(labels, shares, strict=True) if share and share > 0}


def unpadded(ids):
    return [id for id in ids.tolist() if id is not None]


class Client(Interface):
    """The Python client, held to one search path."""

    def __init__(self, dataset, path="auto"):
        super().__init__(dataset)
        self.path = CLIENT_PATHS[path]

    def predict(self, *queries, **options):
        found = self.dataset.predict(list(queries), **options, **self.path).tolist()
        return [None if each != each else each for each in found]  # a regression's null is NaN

    def votes(self, *queries, **options):
        shares = self.dataset.predict_proba(list(queries), **options, **self.path)
        return [nonzero_shares(self.dataset.classes.tolist(), row) for row in shares.tolist()]

    def neighbors(self, *queries, **options):
        distances, ids = self.dataset.neighbors(list(queries), **options, **self.path)
        lists = zip(map(unpadded, ids), distances.tolist(), strict=True)
        return [(listed, near[: len(listed)]) for listed, near in lists]

    def neighbors_of(self, *ids, **options):
        return list(map(unpadded, self.dataset.neighbors_of(list(ids), **options, **self.path).ids))

    def raises(self, error, match):
        return pytest.raises(error, match=match)

    def warns(self, match):
        return pytest.warns(pgknn.DataWarning, match=match)


class Sql(Interface):
    """The `knn.*` functions."""

    def __init__(self, dataset, connection):
        super().__init__(dataset)
        self.sql = SqlDataset(connection, dataset.name)
        task = "SELECT task FROM knn.datasets WHERE name = %s"
        ((self.task,),) = connection.execute(task, [dataset.name])

    def predict(self, *queries, where=None, **options):
        if self.task == "regression":
            return [self.sql.value(query, filter=where, **options) for query in queries]
        return self.parse_labels([self.sql.predict(query, filter=where, **options) for query in queries])

    def votes(self, *queries, where=None, **options):
        votes = [self.sql.votes(query, filter=where, **options) for query in queries]
        return [dict(zip(self.parse_labels(each), each.values(), strict=True)) for each in votes]

    def neighbors(self, *queries, where=None, **options):
        lists = [self.sql.neighbors(query, filter=where, **options) for query in queries]
        return [(self.typed_ids(rows), [row["distance"] for row in rows]) for rows in lists]

    def neighbors_of(self, *ids, where=None, **options):
        return [self.typed_ids(self.sql.rows("neighbors_of", id, filter=where, **options)) for id in ids]

    def typed_ids(self, rows):
        return [type(row["data"]["id"])(row["id"]) for row in rows]

    @contextmanager
    def raises(self, error, match):
        with raises_sqlstate({pgknn.InputError: "22023", pgknn.NotFoundError: "P0002"}[error]) as caught:
            yield
        assert re.search(match, f"{caught.value.diag.message_primary} {caught.value.diag.message_hint}")

    def warns(self, match):
        return nullcontext()  # the read functions raise no notices


class CommandError(Exception):
    pass


class Cli(Interface):
    """The command line, given JSON Lines and printing JSON."""

    def __init__(self, dataset, command):
        super().__init__(dataset)
        self.command, self.messages = command, ""

    def predict(self, *queries, **options):
        return [row["prediction"] for row in self.run("predict", "-", queries=queries, **options)]

    def votes(self, *queries, **options):
        rows = self.run("predict", "-", "--proba", queries=queries, **options)
        columns = [name for name in rows[0] if name.startswith("proba_")]
        labels = self.parse_labels(name.removeprefix("proba_") for name in columns)
        return [nonzero_shares(labels, [row[name] for name in columns]) for row in rows]

    def neighbors(self, *queries, **options):
        rows = self.run("neighbors", "-", queries=queries, **options)
        lists = [[row for row in rows if row["query"] == place] for place in range(len(queries))]
        return [([row["id"] for row in each], [row["distance"] for row in each]) for each in lists]

    def neighbors_of(self, *ids, **options):
        return [[row["id"] for row in self.run("neighbors", f"--id={id}", **options)] for id in ids]

    def run(self, verb, *arguments, queries=(), features=None, **options):
        options["features"] = features and ",".join(features)
        flags = [
            f"--{name.replace('_', '-')}={value if isinstance(value, str) else json.dumps(value)}"
            for name, value in options.items()
            if value is not None
        ]
        lines = "\n".join(map(json.dumps, queries))
        result = self.command(verb, self.dataset.name, *arguments, *flags, "--json", stdin=lines, status=None)
        self.messages += result.message
        if result.status:
            assert not result.out
            raise CommandError(result.message)
        return result.json

    def raises(self, error, match):
        return pytest.raises(CommandError, match=match)

    @contextmanager
    def warns(self, match):
        self.messages = ""
        yield
        assert re.search(match, self.messages), self.messages


class Estimator(Interface):
    """`KNNClassifier` or `KNNRegressor`, fitted on the rows of a dataset whose ids count from 0."""

    def __init__(self, dataset):
        super().__init__(dataset)
        self.description, self.rows = dataset.describe(), dataset.get(range(len(dataset)))

    def predict(self, *queries, **options):
        return self.fit(options).predict(self.matrix(queries)).tolist()

    def votes(self, *queries, **options):
        model = self.fit(options)
        shares = model.predict_proba(self.matrix(queries))
        return [nonzero_shares(model.classes_.tolist(), row) for row in shares.tolist()]

    def neighbors(self, *queries, **options):
        distances, ids = self.fit(options).kneighbors(self.matrix(queries))
        return list(zip(ids.tolist(), distances.tolist(), strict=True))

    def neighbors_of(self, *ids, **options):
        return self.fit(options).kneighbors(return_distance=False)[list(ids)].tolist()

    def fit(self, options):
        settings = {name: self.dataset.settings[name] for name in ("weights", "metric", "p")} | options
        k = settings.pop("k", min(self.dataset.settings.k, len(self.rows)))
        model = KNNRegressor if self.description.task == "regression" else KNNClassifier
        return model(k, **settings).fit(self.matrix(self.rows.to_dict("records")), self.rows["y"].tolist())

    def matrix(self, rows):
        return np.array([[row[name] for name in self.description.features] for row in rows], float)
