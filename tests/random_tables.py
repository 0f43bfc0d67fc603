"""Seeded random tables, full of ties and gaps, and random settings to query them under."""

import random

from pgknn.features.settings import CHOICES

VALUES = {
    "coarse": ("number", lambda rng: rng.choice([0.0, 1.0, 2.0, 3.0, None])),
    "fine": ("number", lambda rng: 1e6 + rng.gauss(0, 3)),
    "flat": ("number", lambda rng: 0.1),
    "colour": ("category", lambda rng: rng.choice(["red", "Red", "it's", None])),
    "flag": ("category", lambda rng: rng.random() < 0.5),
    "shape": ("vector", lambda rng: [float(rng.randint(-2, 2)) for _ in range(3)]),
    "bits": ("vector", lambda rng: [float(rng.randint(0, 1)) for _ in range(4)]),
    "far": ("vector", lambda rng: [1000 + rng.gauss(0, size) for size in (0.01, 1, 30)]),
}
FIXED_METRICS = [name for name in CHOICES["metric"] if name != "learned"]
UNSEEN = {"colour": "unseen", "flat": 5.0}


def random_table(seed, size=40):
    """Rows, their features' kinds by name, the task, and queries. `part` is a column to filter on."""
    rng = random.Random(seed)
    names = rng.sample(sorted(VALUES), 1 + seed % 4)
    task = rng.choice(["classification", "regression"])
    labels = ["a", "B2", "c", None] if task == "classification" else [0.5, 2.0, -7.25, None]
    ids = rng.sample(rng.choice([range(-size, size), [*"aBcDéZ", *map(str, range(2 * size))]]), size)

    def point():
        return {name: VALUES[name][1](rng) for name in names}

    rows = [{"id": id, **point(), "y": rng.choice(labels), "part": rng.choice([0, 1, 2, None])} for id in ids]
    queries = [point() for _ in range(5)]
    queries[0] |= {name: new for name, new in UNSEEN.items() if name in names}
    return rows, {name: VALUES[name][0] for name in names}, task, queries


def random_settings(rng, features, task):
    settings = {"metric": rng.choice(FIXED_METRICS)}
    settings |= {name: rng.choice(CHOICES[name]) for name in ("weights", "scaling", "ties")}
    settings |= {"k": rng.randint(1, 12), "p": rng.choice([1, 1.5, 3])}
    if rng.random() < 0.5:
        weights = {name: rng.choice([0, 0.5, 2]) for name in features}
        settings["feature_weights"] = weights | ({"far": [1, 0, 0.25]} if "far" in features else {})
    if task == "classification":
        settings["class_weight"] = rng.choice([None, "balanced", {"a": 2.0}])
    return settings
