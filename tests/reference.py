"""k-NN written to be obviously right, one row at a time. Rows are dicts of numbers, text, lists and None."""

import copy
import math
from collections import Counter

import numpy as np

DEFAULTS = {"k": 5, "metric": "euclidean", "p": 2, "weights": "uniform", "scaling": "auto", "ties": "share"}


def equal(a, b):
    return math.isclose(a, b, rel_tol=1e-9, abs_tol=0)


def ties(distances):
    """For each of some distances, the least that it ties with."""
    runs = []
    for distance in sorted(distances):
        if not runs or not equal(runs[-1][-1], distance):
            runs.append([])
        runs[-1].append(distance)
    least = {}
    for run in runs:
        first, tolerance = run[0], 1e-9 if equal(run[0], run[-1]) else 1e-12
        for distance in run:
            first = first if math.isclose(first, distance, rel_tol=tolerance) else distance
            least[distance] = first
    return least


def learned_term(term, value, outputs):
    """What one value adds to a row's learned vector, from the term's JSON. A number may be a list of axes."""
    if "categories" in term:
        known = dict(zip(term["categories"], term["values"], strict=True))
        return known.get(value, [0.0] * outputs)
    if "matrix" in term:
        components = [float(np.float32(each)) for each in value]
        return [
            math.fsum([offset, *(x * row[i] for x, row in zip(components, term["matrix"], strict=True))])
            for i, offset in enumerate(term["offset"])
        ]
    curves = []
    for curve in term["curves"]:
        x = value[curve["axis"]] if isinstance(value, list) else value
        if x is None:
            curves.append(curve["missing"])
            continue
        x = x % curve["period"] if curve["period"] else x
        curves.append([np.interp(x, curve["knots"], each) for each in zip(*curve["values"], strict=True)])
    return [math.fsum(curve[i] for curve in curves) for i in range(outputs)]


class Reference:
    def __init__(self, rows, features, target=None, task="classification", learned=None, **settings):
        """`features` maps names to "number", "category" or "vector". Ids are "id", or else positions.

        `learned` is the JSON of the metric that `metric="learned"` stands for.
        """
        if settings.get("metric") == "learned":
            settings = {"k": 100, "weights": "softmax", **settings}
        self.learned = learned if settings.get("metric") == "learned" else None
        self._embedded = {}
        self.rows = [{"id": position, **row} for position, row in enumerate(rows)]
        self.features, self.target, self.task = features, target, task
        self.settings = {"class_weight": None, "feature_weights": None, **DEFAULTS, **settings}
        self.training = [row for row in self.rows if row.get(target) is not None] or self.rows
        self.axes = [axis for name, kind in features.items() for axis in self._axes(name, kind)]

    def for_query(self, query, features=None):
        """The same on just the features that one query is compared on, of those that a call names."""
        named = list(features or self.features)
        gaps = [name for name in named if query[name] is None]
        unknown = [
            name
            for name in gaps
            if 20 * sum(row[name] is None for row in self.training) <= len(self.training)
        ]
        left_out = gaps if len(unknown) >= max(5, len(named) / 2) else unknown
        narrowed = copy.copy(self)
        narrowed.features = {name: self.features[name] for name in named if name not in left_out}
        narrowed.axes = [axis for name, kind in narrowed.features.items() for axis in self._axes(name, kind)]
        return narrowed

    def _axes(self, name, kind):
        """(kind, how to read it from a row, center, 1 / scale, weight) for each axis of one feature."""
        weight = (self.settings["feature_weights"] or {}).get(name, 1)
        if kind == "category":
            return [(kind, lambda row: row[name], 0, 1, weight)]
        present = [row[name] for row in self.training if row[name] is not None]
        if kind == "number":
            fill = float(np.median(present)) if present else 0.0
            return [
                (kind, lambda row: fill if row[name] is None else row[name], *self._scaling(present), weight)
            ]
        components = np.array(present, dtype=np.float32).astype(float).T
        if self.settings["scaling"] != "auto":
            scalings = [self._scaling(list(values)) for values in components]
        else:
            spread = 1 if len(self.features) == 1 else math.sqrt(components.var(axis=1).mean())
            scalings = [(0, 1 / spread if spread > 1e-14 else 0)] * len(components)
        weights = np.broadcast_to(weight, len(components))
        return [
            (kind, lambda row, i=i: float(np.float32(row[name][i])), *scalings[i], weights[i])
            for i in range(len(components))
        ]

    def _scaling(self, values):
        scaling = self.settings["scaling"]
        if scaling == "none":
            return 0, 1
        if not values or math.isclose(min(values), max(values), rel_tol=1e-14):
            return 0, 0
        if scaling == "minmax":
            return min(values), 1 / (max(values) - min(values))
        if scaling == "robust":
            low, median, high = np.percentile(values, [25, 50, 75])
            return median, 1 / ((high - low) or np.std(values))
        return np.mean(values), 1 / np.std(values)

    def distance(self, a, b):
        metric = self.settings["metric"]
        if metric == "learned":
            return math.dist(self._embed(a)[0], self._embed(b)[0])
        if metric == "cosine":
            u, v = self._unit(a), self._unit(b)
            if u is None or v is None:
                return 1.0
            half = sum((u.get(axis, 0) - v.get(axis, 0)) ** 2 for axis in {*u, *v}) / 2
            return half if half >= 1e-28 else 0.0
        differences = []
        for kind, read, _, factor, weight in self.axes:
            if kind == "category" or metric == "hamming":
                differences.append(weight * (factor != 0 and read(a) != read(b)))
            else:
                differences.append(weight * factor * abs(read(a) - read(b)))
        if metric == "chebyshev":
            return float(max(differences, default=0))
        p = {"euclidean": 2, "minkowski": self.settings["p"]}.get(metric, 1)
        return float(sum(difference**p for difference in differences) ** (1 / p))

    def _embed(self, row):
        """The learned vector, and g."""
        dims, outputs = self.learned["dims"], self.learned["dims"] + self.learned["adjusts"]
        key = repr([(name, row[name]) for name in self.features])
        if key not in self._embedded:
            known = {name: term for name, term in self.learned["terms"].items() if name in self.features}
            terms = [learned_term(term, row[name], outputs) for name, term in known.items()]
            self._embedded[key] = [math.fsum(term[i] for term in terms) for i in range(outputs)]
        return self._embedded[key][:dims], sum(self._embedded[key][dims:])

    def adjusted_target(self, query, row):
        if not (self.learned and self.learned["adjusts"]):
            return row[self.target]
        return row[self.target] + (self._embed(query)[1] - self._embed(row)[1])

    def _unit(self, row):
        scaled = {}
        for axis, (kind, read, center, factor, weight) in enumerate(self.axes):
            if kind == "category":
                scaled[axis, read(row)] = weight
            else:
                scaled[axis] = (read(row) - center) * factor * weight
        length = math.hypot(*scaled.values())
        return {axis: value / length for axis, value in scaled.items()} if length else None

    def ranked(self, query, keep=lambda row: True):
        """(distance, row) for every row kept, by distance and then id."""
        measured = [(self.distance(query, row), row) for row in self.rows if keep(row)]
        tie = ties(distance for distance, _ in measured)
        return sorted(measured, key=lambda each: (tie[each[0]], each[1]["id"]))

    def neighbors(self, query, keep=lambda row: True):
        listed = self.ranked(query, keep)[: self.settings["k"]]
        return [distance for distance, _ in listed], [row["id"] for _, row in listed]

    def voters(self, query, keep=lambda row: True):
        """(target, distance, weight) for each row that votes."""
        ranked = self.ranked(query, lambda row: row[self.target] is not None and keep(row))
        k = min(self.settings["k"], len(ranked))
        if not k:
            return []
        if self.settings["ties"] == "share":
            tie = ties(distance for distance, _ in ranked)
            ranked = [(tie[distance], row) for distance, row in ranked]
        kth_distance = ranked[k - 1][0]
        places = [(distance, row, 1) for distance, row in ranked[:k]]
        if self.settings["ties"] == "share":
            inside = [place for place in places if place[0] < kth_distance]
            tied = [(distance, row) for distance, row in ranked if distance == kth_distance]
            places = inside + [(distance, row, (k - len(inside)) / len(tied)) for distance, row in tied]
        voters = []
        for distance, row, weight in places:
            if self.settings["weights"] == "distance":
                weight *= (distance == 0) if ranked[0][0] == 0 else 1 / distance
            if self.settings["weights"] == "gaussian" and kth_distance:
                weight *= math.exp(-2 * (distance / kth_distance) ** 2)
            if self.settings["weights"] == "softmax":
                weight *= math.exp(min(each[0] for each in places) - distance)
            weight *= self._class_weight(row[self.target])
            voters.append((self.adjusted_target(query, row), distance, weight))
        return voters

    def _class_weight(self, label):
        if self.settings["class_weight"] == "balanced":
            counts = Counter(row[self.target] for row in self.training)
            return len(self.training) / (len(counts) * counts[label])
        return (self.settings["class_weight"] or {}).get(label, 1)

    def shares(self, query, keep=lambda row: True):
        totals = Counter()
        for label, _, weight in self.voters(query, keep):
            totals[label] += weight
        return {label: total / totals.total() for label, total in totals.items() if total}

    def predict(self, query, keep=lambda row: True):
        voters = self.voters(query, keep)
        if not voters:
            return None
        if self.task == "regression":
            values, _, weights = zip(*voters, strict=True)
            return float(np.average(values, weights=weights))
        shares = self.shares(query, keep)
        winners = [label for label, share in shares.items() if equal(share, max(shares.values()))]
        if self.settings["ties"] == "share":
            mean_distance = {}
            for winner in winners:
                distances, weights = zip(*[each[1:] for each in voters if each[0] == winner], strict=True)
                mean_distance[winner] = np.average(distances, weights=weights)
            winners = [label for label in winners if equal(mean_distance[label], min(mean_distance.values()))]
        return min(winners)
