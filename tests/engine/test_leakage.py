"""Notes from `evaluate` and `tune` on features that give the target away, or that later rows lack."""

import numpy as np
import pandas as pd
import pytest

ROWS = 400
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, ROWS))
VALUES = X + NOISE
CLASSES = np.digitize(VALUES, [-1, 0, 1])
TARGETS = {"classification": CLASSES, "regression": VALUES}
HONEST = pd.DataFrame(
    {"x": X, "name": RANDOM.choice(list("abc"), ROWS), "shuffled": RANDOM.permutation(ROWS)}
)

LEAKS = {
    "number": lambda y: np.exp(y) + RANDOM.normal(scale=0.01, size=ROWS),
    "category": lambda y: [f"bin {each}" for each in np.round(3 * y)],
    "date": lambda y: pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(300 * y), "h"),
    "component": lambda y: list(np.column_stack([y, 9 * RANDOM.normal(size=(ROWS, 7))])),
}


def leaks(notes):
    return [note.split("'")[1] for note in notes if "away" in note]


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("kind", LEAKS)
def test_a_feature_that_alone_gives_the_target_away_is_named(db, task, kind):
    rows = HONEST.assign(y=TARGETS[task], leak=LEAKS[kind](TARGETS[task]))
    assert leaks(db.create("t", rows, target="y", task=task).evaluate().notes) == ["leak"]


@pytest.mark.parametrize(
    ("y", "leak"),
    [
        (CLASSES, list(np.eye(4)[CLASSES])),
        (VALUES > 1, np.where(VALUES > 1, RANDOM.normal(size=ROWS), np.nan)),
        (NOISE > 0, (NOISE > 0) ^ (np.arange(ROWS) % 40 == 0)),
    ],
    ids=["one-hot", "by being missing", "with a few mistakes"],
)
def test_a_tune_names_it_too(db, y, leak):
    dataset = db.create("t", HONEST.assign(y=y, leak=leak), target="y")
    assert leaks(dataset.tune(k=3).run().notes) == ["leak"]


@pytest.mark.parametrize("task", TARGETS)
def test_good_features_and_a_lone_one_are_no_leaks(db, task):
    rows = HONEST.assign(y=TARGETS[task], noise=NOISE)
    assert db.create("t", rows, target="y", task=task).evaluate().notes == []
    assert db.create("u", rows.assign(x=VALUES), target="y", task=task, features="x").evaluate().notes == []


def test_a_feature_that_later_rows_lack_is_named(db):
    rows = HONEST.assign(y=VALUES, hours=NOISE, day=np.arange(ROWS) // 2)
    is_open = rows.index >= ROWS - 20

    def notes(stored, given=None, **options):
        found = db.create("t", stored, target="y", replace=True, **options).evaluate(given).notes
        return [note.split(", unlike")[0] for note in found if " lack " in note]

    lacking = rows.assign(hours=rows["hours"].mask(is_open))
    assert notes(lacking, time="day") == ["Most of the latest rows lack 'hours'"]
    assert notes(rows[~is_open], lacking[is_open]) == ["Most of the given rows lack 'hours'"]
    waiting = lacking.assign(y=rows["y"].mask(is_open))
    assert notes(waiting) == ["Most of the rows with no 'y' yet lack 'hours'"]
    assert notes(waiting.assign(day=RANDOM.permutation(ROWS)), time="day") == []  # cancelled, and not new
    assert notes(rows.assign(hours=rows["hours"].mask(rows.index % 4 > 0)), time="day") == []


def test_a_feature_that_gives_the_target_away_within_each_partition_is_noted(db):
    random = np.random.default_rng(0)
    tenants, queues = random.integers(40, size=3000), random.integers(5, size=3000)
    teams = random.permuted(np.tile(np.arange(5), (40, 1)), axis=1)[tenants, queues] + 5 * tenants
    columns = {
        "tenant": tenants,
        "queue": np.array(list("abcde"))[queues],
        "x": random.normal(size=3000),
        "team": teams,
    }
    rows = pd.DataFrame(columns).assign(plan=tenants * 1.5)  # tells the tenant's teams, but not which of them
    ds = db.create("d", rows, target="team", task="classification", partition_by="tenant")
    assert [note.split()[0] for note in ds.evaluate().notes if "away" in note] == ["'queue'"]
