"""The application's DDL goes on, its writes never fail, and no client is stale."""

import subprocess

import psycopg
import pytest

import pgknn

QUERY = {"mood": "calm", "hours": 500.0, "embedding": [90, 0]}


@pytest.fixture(autouse=True)
def warm(ds):
    assert [ds.predict(QUERY).item() for _ in range(3)] == [30] * 3


def write(app, table="app.tickets"):
    """Each kind of write, whatever the columns are."""
    app(f"INSERT INTO {table} DEFAULT VALUES")
    app(f"UPDATE {table} SET extra = '1'; DELETE FROM {table} WHERE tags IS NULL")


MIGRATIONS = [
    "ALTER TABLE app.tickets ADD more text DEFAULT 'x', ALTER team_id TYPE bigint",
    "ALTER TABLE app.tickets ALTER hours TYPE numeric USING hours * 60, ALTER embedding TYPE halfvec(2)",
    """ALTER TABLE app.tickets ADD new float8; UPDATE app.tickets SET new = sqrt(hours);
       ALTER TABLE app.tickets DROP hours; ALTER TABLE app.tickets RENAME new TO hours""",
    "ALTER TABLE app.tickets RENAME hours TO spent; ALTER TABLE app.tickets RENAME team_id TO team",
    "ALTER TABLE app.tickets ALTER embedding TYPE vector(1) USING subvector(embedding, 1, 1)",
    """ALTER TYPE app.mood RENAME TO old; CREATE TYPE app.mood AS ENUM ('new', 'cross', 'calm');
       ALTER TABLE app.tickets ALTER mood TYPE app.mood USING mood::text::app.mood; DROP TYPE app.old""",
    "ALTER TABLE app.tickets ALTER mood TYPE text, ALTER embedding TYPE real[]; DROP TYPE app.mood",
    "ALTER TABLE app.tickets DROP CONSTRAINT tickets_pkey, ADD PRIMARY KEY (twice, id)",
    "ALTER TABLE app.tickets RENAME id TO number",
    """ALTER TABLE app.tickets ADD uid uuid DEFAULT gen_random_uuid(), DROP CONSTRAINT tickets_pkey,
       ADD PRIMARY KEY (uid); ALTER TABLE app.tickets RENAME TO cases""",
]


@pytest.mark.slow
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_dataset_answers_as_a_new_copy_after_each_migration(db, app, ds, is_stored):
    for step, migration in enumerate(MIGRATIONS):
        app(migration)
        if is_stored:
            ds.refit()
        about = ds.describe()
        table = about.attached
        ds.neighbors(ds.get(some_ids(app, table)), algorithm="brute")
        write(app, table)
        app(f"DELETE FROM {table} WHERE twice = {4 * step + 2}")

        options = {"target": about.target, "features": about.features, "task": about.task}
        copy = db.create("copy", pgknn.Query(f"TABLE {table}"), **options)
        rows = ds.get(some_ids(app, table))
        for algorithm in ("brute", "scan"):
            distances = ds.neighbors(rows, k=9, algorithm=algorithm).distances
            assert distances == pytest.approx(copy.neighbors(rows, k=9).distances), migration
        answers = f"SELECT knn.predict(%s, t, k => 3) FROM {table} t WHERE twice IN (20, 40, 44)"
        assert app.rows(answers, "d") == app.rows(answers, "copy"), migration
        db.drop("copy")


def some_ids(app, table):
    return app(f"SELECT array_agg(n.id) FROM {table} t, knn.neighbors('d', t, k => 5) n WHERE twice = 20")


@pytest.mark.parametrize("features", [None, ["mood", "hours", "embedding"]])
def test_a_dropped_feature_can_be_excluded(app, ds, features):
    if features:
        ds.configure(features=features, feature_weights={"hours": 2})
    app("ALTER TABLE app.tickets DROP hours")
    with pytest.raises(pgknn.ServerError, match=r"^The table of .* exclude \"hours\""):
        ds.predict(QUERY)
    ds.configure(exclude=["hours"])
    assert ds.features == ["mood", "embedding"]
    assert ds.predict(QUERY).item() == 30
    ds.configure(features=["embedding"])
    with pytest.raises(pgknn.InputError, match="Unknown column to exclude"):
        ds.configure(exclude=["hours"])


@pytest.fixture
def leaky(db, app):
    app("CREATE TABLE app.t (id int PRIMARY KEY, a int, b int, c int, d int, leak int, y text)")
    app("INSERT INTO app.t SELECT i, i % 5, i % 7, i % 3, i % 4, i % 2, i % 2 FROM generate_series(1, 30) i")
    return lambda **options: db.attach("e", "app.t", target="y", **options)


@pytest.mark.parametrize("options", [{"exclude": ["leak"]}, {"features": ["a", "b", "c", "d"]}])
@pytest.mark.parametrize("change", ["DROP b", "ALTER b TYPE text", "ALTER b TYPE jsonb USING to_jsonb(b)"])
def test_excluding_broken_features_keeps_other_columns_out(app, leaky, options, change):
    ds = leaky(**options)
    app(f"ALTER TABLE app.t {change}, DROP c")
    with pytest.raises(pgknn.ServerError, match=r'column "b".*, and no longer has the column "c"'):
        ds.predict({"a": 1, "d": 1})
    advice = ", ".join(f'"{name}"' for name in ["b", "c", *options.get("exclude", [])])
    with pytest.raises(pgknn.ServerError, match=f"exclude {advice}, or attach"):
        ds.configure(exclude=["c"])
    ds.configure(exclude=["b", "c", "d"])
    assert ds.features == ["a"]
    assert ds.neighbors({"a": 1}, k=6).distances.max() == 0


@pytest.mark.parametrize("named", ["lat", "lon"])
@pytest.mark.parametrize(("goes", "stays"), [("lat", "lon"), ("lon", "lat")])
@pytest.mark.parametrize("is_dropped", [False, True])
def test_the_half_of_a_location_that_stays_keeps_its_weight(db, app, named, goes, stays, is_dropped):
    app("CREATE TABLE app.t (id int PRIMARY KEY, a int, lat float8, lon float8)")
    app("INSERT INTO app.t SELECT i, i % 5, i * 1.1, i % 7 * 2.3 FROM generate_series(1, 30) i")
    ds = db.attach("e", "app.t", feature_weights={"a": 2, named: 0})
    if is_dropped:
        app(f"ALTER TABLE app.t DROP {goes}")
    ds.configure(exclude=[goes])
    assert ds.settings.feature_weights == {"a": 2, stays: 0}
    assert ds.neighbors({"a": 1, stays: 3.0}, k=6).distances.max() == 0


@pytest.mark.parametrize("verb", ["apply", "restore"])
def test_a_tune_that_names_a_renamed_column_is_refused_with_its_settings(app, leaky, verb):
    ds = leaky(exclude=["leak"], k=3, feature_weights={"b": 0})
    result = ds.tune(k=7, feature_weights=[{"b": 2}], cv=2).run()
    if verb == "restore":
        result.apply()
    app("ALTER TABLE app.t RENAME b TO e")
    before, k = ds.settings, 7 if verb == "apply" else 3
    with pytest.raises(pgknn.InputError, match=rf'kept with job {result.job} .* feature "b".*"k": {k}'):
        getattr(result, verb)()
    assert ds.settings == before


def test_an_unused_column_comes_and_goes(app, ds):
    app("ALTER TABLE app.tickets ADD due date DEFAULT '2024-01-02', DROP tags, ALTER extra TYPE text")
    assert list(ds.get(1)) == ["id", "team_id", "mood", "hours", "embedding", "extra", "twice", "due"]
    assert app("SELECT data ->> 'due' FROM knn.neighbors_of('d', 1)") == "2024-01-02"
    assert ds.predict(QUERY, where={"due": "2024-01-02"}).item() == 30
    assert ds.features == ["mood", "hours", "embedding"]


def test_weights_follow_a_renamed_feature(app, ds):
    ds.configure(feature_weights={"hours": 0})
    app("ALTER TABLE app.tickets RENAME hours TO spent")
    assert ds.settings.feature_weights == {"spent": 0}
    assert app("SELECT features FROM knn.datasets") == ["mood", "spent", "embedding"]


@pytest.mark.parametrize(
    ("migration", "message", "mend"),
    [
        ("DROP hours", 'no longer has the column "hours"', "ADD hours float8"),
        ("DROP team_id", 'no longer has the column "team_id"', "ADD team_id int DEFAULT 30"),
        (
            "ALTER hours TYPE text",
            'holds text in the column "hours"',
            "ALTER hours TYPE real USING hours::real",
        ),
        ("DROP CONSTRAINT tickets_pkey", "lost its primary key", "ADD PRIMARY KEY (id)"),
        ("DROP id CASCADE", "lost its primary key", "ADD n serial PRIMARY KEY"),
    ],
)
@pytest.mark.slow
def test_calls_name_what_is_lost_and_writes_go_on(db, app, ds, migration, message, mend):
    app(f"ALTER TABLE app.tickets {migration}")
    write(app)
    for call in [lambda: ds.predict(QUERY), db["d"].describe, ds.refit, lambda: ds.configure(k=2)]:
        with pytest.raises(pgknn.ServerError, match=message):
            call()
    assert message in app.error("55000", "SELECT knn.predict('d', %s)", QUERY)
    app(f"ALTER TABLE app.tickets {mend}")
    assert (ds.predict(QUERY).item(), app("SELECT knn.predict('d', %s)", QUERY)) == (30, "30")


def test_other_features_mend_a_lost_one(db, app):
    app("ALTER TABLE app.tickets DROP hours")
    db["d"].configure(features=["mood", "embedding"])
    assert db["d"].predict(QUERY).item() == 30


def test_the_table_can_be_dropped(db, app, ds):
    app("DROP TABLE app.tickets")
    with pytest.raises(pgknn.NotFoundError, match="table was dropped"):
        ds.predict(QUERY)
    db.drop("d")
    assert app("SELECT count(*) FROM pg_proc WHERE pronamespace = 'knn_data'::regnamespace") == 0


def test_writes_go_on_under_another_owner(app, ds, sessions, url):
    admin = sessions(url)
    admin(f"""CREATE ROLE {app.role}_heir; GRANT USAGE ON SCHEMA app TO {app.role}_heir;
              ALTER TABLE app.tickets OWNER TO {app.role}_heir; GRANT SELECT ON app.tickets TO {app.role}""")
    heir = sessions(url, f"{app.role}_heir")
    for team in (10, 20):
        heir(f"UPDATE app.tickets SET team_id = {team}")
        assert ds.predict(QUERY).item() == team
    heir("SELECT knn.drop('d')")
    assert (
        admin(
            "SELECT count(*) FROM pg_trigger WHERE tgname LIKE '_knn%' AND tgrelid = 'app.tickets'::regclass"
        )
        == 0
    )


@pytest.mark.slow
def test_a_restored_dump_goes_on(stack, url, bare_url, ds):
    dump = subprocess.check_output([stack.program("pg_dump"), url])
    subprocess.check_output(
        [stack.program("psql"), "-X", "-v", "ON_ERROR_STOP=1", "-d", bare_url], input=dump
    )
    with pgknn.connect(bare_url) as db, psycopg.connect(bare_url, autocommit=True) as sql:
        assert db["d"].neighbors(QUERY, k=9).distances == pytest.approx(ds.neighbors(QUERY, k=9).distances)
        assert [db["d"].predict(QUERY).item() for _ in range(2)] == [30, 30]
        sql.execute("UPDATE app.tickets SET team_id = 20")
        assert db["d"].predict(QUERY).item() == 20


def test_a_snapshot_older_than_a_rewrite_is_told_to_retry(app, sessions, url):
    reader = sessions(url)
    reader("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    app("ALTER TABLE app.tickets ALTER team_id TYPE bigint")
    assert "again" in reader.error("40001", "SELECT knn.predict('d', %s)", QUERY)


def test_a_search_that_waited_for_a_dropped_column_goes_on(app, sessions, url):
    app("BEGIN; ALTER TABLE app.tickets DROP tags")
    with sessions(url).blocked_in("SELECT data FROM knn.neighbors_of('d', 1)") as search:
        app("COMMIT")
        assert set(search.result()) == {"id", "team_id", "mood", "hours", "extra", "twice"}


def test_a_renamed_value_of_an_enum_under_a_domain_is_seen(db, app):
    app("CREATE DOMAIN app.temper AS app.mood; CREATE TABLE app.t (id int PRIMARY KEY, x int, y app.temper)")
    app("INSERT INTO app.t VALUES (1, 1, 'calm'), (2, 5, 'cross')")
    ds = db.attach("e", "app.t", target="y", k=1)
    assert [ds.predict(1, where={"y": {">": "calm"}}).item() for _ in range(2)] == ["cross"] * 2
    assert ds.predict(5).item() == "cross"
    app("ALTER TYPE app.mood RENAME VALUE 'cross' TO 'angry'")
    assert ds.predict(5).item() == "angry"


@pytest.mark.parametrize("is_stored_between", [False, True])
def test_a_column_swapped_in_two_steps_is_the_new_one(app, ds, is_stored_between):
    app("ALTER TABLE app.tickets ADD fresh float8; UPDATE app.tickets SET fresh = 1000 - 9 * hours")
    app("ALTER TABLE app.tickets RENAME hours TO stale")
    assert "stale" in ds.features
    if is_stored_between:
        ds.refit()
    app("ALTER TABLE app.tickets RENAME fresh TO hours")
    assert ds.features == ["mood", "hours", "embedding"]
    app("ALTER TABLE app.tickets DROP stale")
    assert ds.predict({"mood": "calm", "hours": 0, "embedding": [15, 1]}, feature_weights={"hours": 99}) == [
        30
    ]


def test_a_rename_that_is_undone_changes_no_distance(app, ds):
    before = ds.neighbors_of([3], k=5).distances
    app("ALTER TABLE app.tickets RENAME hours TO spent")
    ds.refit()
    app("ALTER TABLE app.tickets RENAME spent TO hours")
    assert ds.neighbors_of([3], k=5).distances == pytest.approx(before)


def test_a_replaced_vector_keeps_its_place_among_the_features(db, app):
    app("""CREATE TABLE app.t (id int PRIMARY KEY, a vector(1), b vector(1));
           INSERT INTO app.t VALUES (1, '[0]', '[1]'), (2, '[1]', '[0]')""")
    ds = db.attach("two", "app.t", k=1)
    app("ALTER TABLE app.t DROP a, ADD a vector(1); UPDATE app.t SET a = ARRAY[id - 1]")
    for algorithm in ("scan", "brute"):
        assert ds.neighbors({"a": [0], "b": [1]}, algorithm=algorithm).ids.tolist() == [[1]]
