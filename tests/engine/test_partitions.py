"""Partitions in the Python client: keys, the cache under writes and limits, and what answers show."""

import uuid
from datetime import date

import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import pgknn
from tests.services import eventually
from tests.sql_dataset import SqlDataset


@pytest.fixture
def sql(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection
        connection.execute("DROP TABLE IF EXISTS app CASCADE")


def desks():
    """Tenants whose labels are their own, on one line."""
    x = np.arange(60.0)
    return pd.DataFrame(
        {"t": np.arange(60) % 3, "x": x, "y": [f"{id % 3}{'ab'[id >= 57]}" for id in range(60)]}
    )


UUIDS = [uuid.UUID(int=0xABCDEF * n) for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("type", "stored", "asked"),
    [
        ("smallint", [1, 2], [1, "2", 10**12]),
        ("bigint", [2**62, 2**62 + 1], [2**62, 2**62 + 1, 2**62 + 2]),
        ("varchar(4)", ["it's", 'a"\\,'], ["it's", 'a"\\,', "it's more"]),
        ("char(4)", ["a", "A"], ["a  ", "A", "b"]),
        ("text COLLATE loose", ["Acme", "acme"], ["Acme", "acme", "ACME"]),
        ("uuid", UUIDS[:2], [UUIDS[0], UUIDS[1].hex.upper(), UUIDS[2]]),
        ("plan", ["free", "paid"], ["free", "paid", "Free"]),
        ("date", ["2024-01-02", "2024-02-01"], [date(2024, 1, 2), "2024-02-01", date(2024, 3, 1)]),
        ("boolean", [True, False], [True, False, None]),
    ],
)
@pytest.mark.parametrize("is_attached", [False, True])
@pytest.mark.slow
def test_keys_are_compared_exactly_and_alike_in_both_languages(db, sql, type, stored, asked, is_attached):
    sql.execute("""
        CREATE COLLATION IF NOT EXISTS loose
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        DO $$ BEGIN CREATE TYPE plan AS ENUM ('free', 'paid'); EXCEPTION WHEN duplicate_object THEN END $$
    """)
    sql.execute(f"CREATE TABLE app (id int PRIMARY KEY, t {type}, x float8, y text)")
    for id, key in enumerate([*stored, None]):
        sql.execute(
            "INSERT INTO app VALUES (%s, %s, 1, %s)", [id, key if key is None else str(key), "abc"[id]]
        )
    make, source = (db.attach, "app") if is_attached else (db.create, pgknn.Query("TABLE app"))
    ds = make("d", source, target="y", partition_by="t")
    queries, right = [{"t": key, "x": 1.0} for key in asked], ["a", "b", None]
    for options in ({"algorithm": "scan"}, {"algorithm": "brute"}, {}, {"memory_limit": 1}):
        assert [ds.predict(query, **options)[0] for query in queries] == right
    as_json = [{"t": key if isinstance(key, int | None) else str(key), "x": 1} for key in asked]
    assert [SqlDataset(sql, "d").predict(query) for query in as_json] == right
    assert sql.execute("SELECT knn.predict('d', app) FROM app ORDER BY id").fetchall() == [
        ("a",),
        ("b",),
        (None,),
    ]
    db.drop("d")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition_by": "tt"}, "partition column 'tt'"),
        ({"partition_by": "y"}, "is the target"),
        ({"partition_by": "t", "features": ["t", "x"]}, "is the partition column"),
        ({"partition_by": "w"}, "holds double precision"),
        ({"partition_by": ["t", "x"]}, "one column"),
    ],
)
def test_a_column_that_cannot_partition_is_refused(db, options, message):
    with pytest.raises(pgknn.InputError, match=message):
        db.create("d", desks().assign(w=0.5), target="y", **options)
    assert "d" not in db


def test_queries_and_new_rows_must_name_their_partition(db, sql):
    ds = db.create(
        "d", {"t": [1, 2], "v": [[1.0, 2.0], [3.0, 4.0]], "y": ["a", "b"]}, target="y", partition_by="t"
    )
    ds.predict([{"t": 1, "v": [1.0, 2.0]}] * 3)
    for rows in ([1.0, 2.0], np.ones((3, 2)), {"v": [1.0, 2.0]}, [{"t": 1, "v": [1, 2]}, {"v": [1, 2]}]):
        with pytest.raises(pgknn.InputError, match="partition column 't'"):
            ds.predict(rows)
    for query in ("'[1,2]'::vector", "ARRAY[1,2]::real[]", "'[1,2]'"):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="lacks 't', the partition column"):
            sql.execute(f"SELECT knn.neighbors('d', {query})")
    with pytest.raises(pgknn.InputError, match="needs the partition column 't'"):
        ds.upsert([{"v": [5, 6], "y": "c"}])
    with pytest.raises(pgknn.InputError, match="whole number"):
        ds.upsert([{"t": 1.5, "v": [5, 6], "y": "c"}])
    assert len(ds) == 2


def test_it_is_described_and_its_table_keeps_one_index_on_the_column(db, sql):
    sql.execute("CREATE TABLE app AS SELECT g AS id, g % 3 AS t, g * 1.5 AS x FROM generate_series(1, 9) g")
    for _ in range(2):
        ds = db.create("d", pgknn.Query("TABLE app"), partition_by="t", replace=True)
    sql.execute("ALTER TABLE app ADD extra int")
    with pytest.warns(pgknn.DataWarning, match="extra"):
        ds.refresh()
    about = ds.describe()
    assert (about.partition_by, about.features, about.columns["role"][1]) == ("t", ["x"], "partition")
    assert sql.execute("SELECT FROM pg_indexes WHERE tablename = 'd' AND indexdef LIKE '%(t)'").rowcount == 1
    waiting = db.create("waiting", target="y", partition_by="t")
    waiting.upsert(desks())
    assert waiting.predict({"t": 1, "x": 0}).tolist() == ["1a"]


def test_lists_of_unequal_length_are_padded(db):
    ds = db.create("d", {"t": [1, 1, 2], "x": [0.0, 1.0, 2.0]}, partition_by="t", scaling="none")
    queries = pd.DataFrame({"t": [2, 9, 1], "x": 0.0})
    found = ds.neighbors(queries)
    assert found.ids.tolist() == [[2, None], [None, None], [0, 1]]
    assert found.distances.tolist() == [[2, np.inf], [np.inf, np.inf], [0, 1]]
    assert found.to_frame()[["query", "rank", "id"]].to_numpy().tolist() == [[0, 1, 2], [2, 1, 0], [2, 2, 1]]
    assert [ids.tolist() for _, ids in ds.neighbors_within(queries, 2)] == [[2], [], [0, 1]]
    assert ds.neighbors(queries[1:2]).to_frame().empty


@pytest.mark.parametrize(
    ("memory_limit", "rows", "width", "key"),
    [("2GB", 300, 3, "id"), ("60kB", 300, 3, "t, id"), ("2GB", 4000, 200, "id")],
    ids=["all kept", "some kept", "large partitions"],
)
@pytest.mark.slow
def test_a_warm_client_follows_random_writes_as_postgres_does(
    db, sql, compiled, memory_limit, rows, width, key
):
    """Rows come, go and move between partitions, and so do labels, categories and whole partitions."""
    rng, tenants = np.random.default_rng(0), 6 if rows < 1000 else 2
    vector = f"ARRAY(SELECT random() FROM generate_series(1, {width}) WHERE {{}} IS NOT NULL)::vector"
    sql.execute(f"""
        SELECT setseed(0);
        CREATE TABLE app (id int, t int, v vector({width}), c text, y text, PRIMARY KEY ({key}));
        INSERT INTO app
        SELECT g, g % {tenants}, {vector.format("g")}, g % 2, g % 5 FROM generate_series(1, {rows}) g
    """)
    ds = db.attach(
        "d",
        "app",
        target="y",
        exclude="id",
        partition_by="t",
        scaling="none",
        memory_limit=memory_limit,
        index=False,
    )
    for step in range(30):
        tenant, id, label = rng.integers(tenants + 2), rng.integers(1, rows), rng.integers(9)
        for write in rng.choice(6, rng.integers(3)):
            sql.execute(
                [
                    f"INSERT INTO app VALUES ({rows + step + 1}, {tenant}, {vector.format(1)}, '{label}', "
                    f"'{label}') ON CONFLICT DO NOTHING",
                    f"UPDATE app SET t = {tenant} WHERE id IN ({id}, {rows + step})",
                    f"UPDATE app SET y = nullif('{label}', '0') WHERE id % 50 = {id % 50}",
                    f"UPDATE app SET v = NULL WHERE id = {id}",
                    f"DELETE FROM app WHERE id = {id} OR t = {tenants}",
                    f"DELETE FROM app WHERE t = {tenant} AND y = '{label}' AND id % 40 < {12000 // rows}",
                ][write]
            )
        asked = rng.integers(tenants + 2, size=rng.choice([1, 1, 12])).tolist()
        queries = [{"t": t, "v": rng.random(width).astype(np.float32), "c": str(label)} for t in asked]
        k, method = int(rng.choice([1, 40])), rng.choice(["predict", "predict_proba", "neighbors"])
        found, right = (getattr(ds, method)(queries, k=k, **path) for path in ({}, {"algorithm": "scan"}))
        if method == "predict_proba":
            np.testing.assert_allclose(found, right)
        else:
            assert (found.ids if method == "neighbors" else found).tolist() == (
                right.ids if method == "neighbors" else right
            ).tolist()
    assert ds.describe().classes == pgknn.connect(db.url)["d"].describe().classes
    db.drop("d")


def rows_read(db, sql):
    """By every connection, which reports when it ends."""
    db.close()
    query = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'd'"
    ended = "SELECT FROM pg_stat_activity WHERE application_name = 'counted'"
    eventually(lambda: not sql.execute(ended).rowcount)
    return sql.execute(query).fetchone()[0]


def test_past_memory_limit_only_the_partitions_asked_for_are_read_and_writes_reload_none(url, sql):
    counted = make_conninfo(url, application_name="counted")
    rows = pd.DataFrame({"t": np.arange(20_000) % 200, "x": np.arange(20_000.0), "y": "a"})
    with pgknn.connect(counted) as db:
        db.create("d", rows, target="y", partition_by="t", memory_limit="200kB", time=False)
        sql.execute("ANALYZE knn_data.d; SELECT pg_stat_force_next_flush()")
    before, db = rows_read(db, sql), pgknn.connect(counted)
    ds, queries = db["d"], rows[:3]
    for step in range(10):
        assert ds.predict(queries, k=1).tolist() == ["a", "a", f"new {step - 1}" if step else "a"]
        ds.upsert([{"id": 2, "y": f"new {step}"}, {"id": 7, "y": f"other {step}"}])
    assert rows_read(db, sql) - before < 1500  # the 300 rows are counted and read, once


@pytest.mark.filterwarnings("ignore:A confidence")
@pytest.mark.parametrize("algorithm", ["auto", "scan"])
def test_no_answer_shows_another_partitions_label(db, algorithm):
    ds = db.create("d", desks(), target="y", partition_by="t", algorithm=algorithm, time=False)
    queries = pd.DataFrame({"t": [1, 1, 1, 9], "x": 3.0})
    assert list(ds.predict_set(queries, confidence=0.999)) == [["1a", "1b"]] * 3 + [[]]
    for table in (
        ds.predict_details(queries, proba=True),
        next(ds.iter_predictions(queries, proba=True)).to_pandas(),
    ):
        assert list(table.filter(like="proba_")) == ["proba_1a", "proba_1b"]
    why = ds.explain({"t": 1, "x": 3.0}, k=2)
    assert (why.rival.id, {row.id % 3 for row in why.neighbors + why.next_nearest}) == (58, {1})
    assert why.query == {"x": 3.0}
    nobody = ds.explain({"t": 9, "x": 3.0})
    assert (nobody.prediction, nobody.neighbors, nobody.rival) == (None, [], None)
    with pytest.raises(pgknn.InputError) as caught:
        ds.predict(queries, class_weight={"2c": 2})
    assert not any(label in f"{why}{nobody}{caught.value}" for label in ("0a", "2a", "0b", "2b"))


def test_smooth_and_plot_take_one_partition(db, tmp_path):
    rows = desks().assign(y=lambda frame: 100.0 * frame["t"] + 0.5)
    ds = db.create("d", rows, target="y", partition_by="t")
    curve = ds.smooth(where={"t": 2})
    assert (list(curve), curve["x"].min(), set(curve["prediction"].round(6))) == (
        ["x", "prediction"],
        2,
        {200.5},
    )
    ds.plot(tmp_path / "one.png", where={"t": 2})
    assert (tmp_path / "one.png").stat().st_size
    for call in (ds.smooth, lambda: ds.plot(where={"t": [1, 2]})):
        with pytest.raises(pgknn.InputError, match=r"one partition .* where=\{'t'"):
            call()


def test_a_refused_filter_quotes_no_row_of_another_partition(db):
    rows = [{"tenant": "a", "x": 1, "code": "x"}, {"tenant": "b", "x": 2, "code": "0007"}]
    ds = db.create("d", rows, features=["x"], partition_by="tenant", algorithm="brute")
    with pytest.raises(pgknn.InputError, match="spells another way") as caught:
        ds.neighbors({"tenant": "b", "x": 1}, where={"code": 7})
    assert "0007" not in str(caught.value)


@pytest.mark.parametrize("options", [{}, {"ties": "first"}, {"where": {"c": ["a", "b"]}}], ids=str)
@pytest.mark.parametrize("target", ["label", "value"])
@pytest.mark.slow
def test_partial_queries_over_many_small_partitions_are_answered_as_each_alone(db, target, options):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(400, 3)), columns=["x", "z", "value"])
    rows = rows.assign(t=random.integers(20, size=400), c=random.choice([*"abc"], 400), label=rows["x"] > 0)
    rows[["lat", "lon"]] = random.uniform(0, 50, (400, 2))
    features = ["x", "z", "c", "lat", "lon"]
    ds = db.create("many", rows, target=target, features=features, partition_by="t", replace=True)
    queries = rows[:40].assign(x=rows["x"] + 0.1)[["t", *features]]
    queries[["x", "z", "c"]] = queries[["x", "z", "c"]].mask(random.random((40, 3)) < 0.5)
    alone = [queries[place : place + 1] for place in range(40)]

    assert ds.predict(queries, **options).tolist() == pytest.approx(
        [ds.predict(each, **options)[0] for each in alone]
    )
    found, expected = ds.neighbors(queries, **options), [ds.neighbors(each, **options) for each in alone]
    assert found.ids.tolist() == [each.ids[0].tolist() for each in expected]
    np.testing.assert_allclose(found.distances, [each.distances[0] for each in expected])
