"""A tune learns the metric in each fold, and `apply` stores one that was learned from all the rows."""

import numpy as np
import pandas as pd
import pytest

import pgknn

pytestmark = pytest.mark.slow

approx = pytest.approx


def curved(rows, seed=0):
    """A sum of curves and a lookup, which a plain distance serves badly."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(-2, 2, (rows, 4)), columns=list("abcd"))
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(4, size=rows), "D")
    frame["day"] = frame["day"].dt.date
    signal = (frame[list("abcd")] ** 2).sum(axis=1) + frame["day"].map(lambda day: 2.0 * (day.day % 2))
    return frame.assign(y=signal + 0.1 * random.normal(size=rows))


def create(db, name, frame, **options):
    return db.create(name, frame, target="y", categorical=["day"], time=False, **options)


def test_a_bare_tune_keeps_the_learned_metric_and_sql_applies_and_restores_it(db, sql):
    dataset, new = create(db, "t", curved(300)), curved(200, seed=1)
    result = dataset.tune(cv=2).run()
    assert result.best["metric"] == "learned"
    assert result.best_score == result.trials["score"].min()
    before = dataset.predict(new)

    assert sql.execute("SELECT knn.apply(%s)", [result.job]).fetchone() == (result.best,)
    query = new.drop(columns="y").astype({"day": str}).iloc[0].to_json(double_precision=15)
    (in_sql,) = sql.execute("SELECT knn.predict_value('t', %s::jsonb)", [query]).fetchone()
    assert in_sql == approx(dataset.predict(new)[0])
    assert dataset.score(new) < result.best_score
    on_all_rows = create(db, "all", curved(300), **result.best)
    learned, judged = dataset.predict(new), dataset.score()
    # Training sums in float32, and the two number the categories in other orders.
    assert learned == approx(on_all_rows.predict(new), abs=1e-3)
    assert judged == approx(on_all_rows.score(), abs=1e-3)

    plain = dataset.tune(metric="manhattan", cv=2).run()
    assert plain.apply()["weights"] == "uniform"
    plain.restore()
    assert (dataset.predict(new), dataset.score()) == (approx(learned), approx(judged))
    result.restore()
    assert dataset.predict(new) == approx(before)


def test_a_fold_scores_as_a_dataset_of_its_training_rows_would(db, sql):
    frame = curved(150).assign(fold=[None, None, 1] * 50)
    dataset = create(db, "t", frame)
    call = "SELECT knn.tune('t', metric => '{learned,euclidean}', scaling => '{auto,none}', folds => 'fold')"
    result = db.job(sql.execute(call).fetchone()[0]).run()
    assert result.trials[["metric", "weights", "k"]].to_numpy().tolist() == [
        ["learned", "softmax", 100],
        *[["euclidean", "uniform", 5]] * 2,
    ]
    alone = create(db, "known", frame[frame["fold"].isna()], exclude="fold", metric="learned")
    assert result.best_score == approx(alone.score(frame.dropna()), abs=1e-3)
    result.apply()
    assert dataset.tune(k=100, folds="fold").run().best_score == result.best_score


@pytest.mark.parametrize(
    ("options", "split"),
    [
        ({}, {"cv": "loo"}),
        ({}, {"cv": 2, "groups": "group"}),
        ({}, {"cv": 0.5, "order_by": "place", "gap": 5}),
        ({}, {"cv": 2, "where": {"half": 0}}),
        ({"partition_by": "half"}, {"cv": 2}),
    ],
)
def test_a_target_of_pure_noise_is_predicted_no_better_than_by_its_mean(db, options, split):
    """The features have room to learn every row's target by heart."""
    random, place = np.random.default_rng(0), np.arange(160)
    frame = pd.DataFrame({"v": list(random.normal(size=(160, 80))), "y": random.normal(size=160)})
    frame = frame.assign(place=place, group=place // 4, half=place % 2)
    dataset = db.create("t", frame, target="y", features=["v"], metric="learned", k=25, **options)
    result = dataset.tune(k=[5, 25], **split).run()
    assert set(result.trials["metric"]) == {"learned"}
    assert result.best_score > 0.97 * result.baseline
    assert dataset.score() > 0.97 * frame["y"].std()


def test_too_few_rows_are_named_and_a_bare_tune_goes_on_without_the_learned_metric(db):
    dataset = create(db, "t", curved(35))
    assert "learned" not in set(dataset.tune().run().trials["metric"])
    with pytest.raises(pgknn.InputError, match=r"too few rows to learn a metric.*has 28"):
        dataset.tune(metric="learned").run()
    dataset.tune(metric="learned", cv=7).run().apply()
    assert dataset.score() == approx(dataset.score(metric="euclidean", weights="softmax", k=30))


def test_an_attached_table_keeps_a_tunes_metric_and_cross_fits_through_a_rename(db, sql):
    sql.execute("""
        CREATE TABLE public.sales (shop text, number int, x float8, y float8, PRIMARY KEY (shop, number));
        INSERT INTO public.sales SELECT 's' || n % 3, n, sin(n), sin(n) ^ 2 + cos(7 * n) / 9
        FROM generate_series(1, 90) n
    """)
    dataset = db.attach("t", "public.sales", target="y", features=["x"], k=9)
    dataset.tune(metric="learned", cv=2).run().apply()
    judged, (low, high) = dataset.score(), dataset.predict_interval({"x": 0.5})
    sql.execute("ALTER TABLE public.sales RENAME x TO size; SELECT knn.calibrate('t')")
    assert dataset.score() == approx(judged)
    assert dataset.predict_interval({"size": 0.5}) == (approx(low), approx(high))
