"""Which tables can be attached, what their columns are taken for, and that they stay the application's."""

import pytest
import sqlalchemy as sa
from sqlalchemy import orm

import pgknn
from tests.command_line import command  # noqa: F401

NEW = {"mood": "calm", "hours": 500.0, "embedding": [90, 0]}
INSERT = (
    "INSERT INTO app.tickets (id, team_id, mood, hours, embedding) VALUES (99, 10, 'calm', 500, '[90,0]')"
)


def test_roles_and_answers_are_those_of_a_copy(db, app, tickets):
    with pytest.warns(pgknn.DataWarning, match="no distance"):
        attached = db.attach("d", "app.tickets", target="team_id")
    with pytest.warns(pgknn.DataWarning, match="no distance"):
        copy = db.create("copy", pgknn.Query("TABLE app.tickets"), target="team_id")
    assert (attached.task, attached.features) == ("classification", ["mood", "hours", "embedding", "twice"])
    assert attached.describe().records == copy.describe().records
    assert attached.get(3).to_json() == copy.get(3).to_json()
    answers = "SELECT n.* FROM app.tickets t, knn.neighbors(%s, t) n ORDER BY t.id, rank"
    assert app.rows(answers, "d") == app.rows(answers, "copy")
    assert attached.neighbors_of([1, 20]).ids.tolist() == copy.neighbors_of([1, 20]).ids.tolist()


def test_a_foreign_key_is_a_code(db, tickets):
    ds = db.attach("d", "app.tickets", target="mood", features=["team_id", "hours"])
    assert ds.describe().columns.set_index("name").kind["team_id"] == "category"


def test_a_warm_client_and_sql_see_each_write(ds, app):
    assert [ds.predict(NEW).item() for _ in range(3)] == [30] * 3
    for write, team in [(INSERT, 10), ("UPDATE app.tickets SET team_id = 20 WHERE id = 99", 20),
                        ("DELETE FROM app.tickets WHERE id = 99", 30)]:  # fmt: skip
        app(write)
        assert (ds.predict(NEW).item(), app("SELECT knn.predict('d', %s)", NEW)) == (team, str(team))
    app("TRUNCATE app.tickets")
    assert len(ds) == 0


@pytest.mark.parametrize("type", ["halfvec(2)", "halfvec", "vector", "real[]", "float8[]", "sparsevec"])
def test_embeddings_of_other_types_are_vectors(db, app, type):
    cast = "::real[]" if "[" in type else "::vector"
    app(f"""CREATE TABLE app.t (id int PRIMARY KEY, e {type});
            INSERT INTO app.t SELECT i, ARRAY[i * i, 1]{cast} FROM generate_series(1, 9) i""")
    ds = db.attach("d", "app.t", k=2)
    app("INSERT INTO app.t VALUES (10, NULL)")
    if "(" not in type:
        app(f"INSERT INTO app.t VALUES (11, ARRAY[10, 1, 1]{cast})")
    if "[" in type:
        app("INSERT INTO app.t VALUES (12, '{10,NaN}'), (13, '{10,NULL}'), (14, '{{10},{1}}')")
    for algorithm in ("brute", "scan"):
        distances, ids = ds.neighbors([10, 1], algorithm=algorithm)
        assert (distances.tolist(), ids.tolist()) == ([[1, 6]], [[3, 2]])
    assert app.rows("SELECT n.id FROM app.t, knn.neighbors('d', e) n WHERE t.id = 3") == [("3",), ("2",)]
    assert ds.describe().unmeasurable == len(ds) - 9
    assert ds.get(3).e[0].tolist() == [9, 1]


def test_configure_reads_an_array_as_a_vector(db, app):
    app("CREATE TABLE app.t (id int PRIMARY KEY, x float8); INSERT INTO app.t VALUES (1, 1), (2, 2)")
    ds = db.attach("d", "app.t", k=1)
    app("ALTER TABLE app.t ADD e real[]; UPDATE app.t SET e = ARRAY[-x, 0]")
    ds.configure(features="e")
    assert ds.neighbors([-2, 0]).ids.item() == 2


def test_a_table_is_given_by_name_table_or_class(db, app, url, command, monkeypatch):  # noqa: F811
    app("""CREATE TABLE app."A.b %s" ("Key {}" int PRIMARY KEY, "x ""%" float8, "select" text);
           INSERT INTO app."A.b %s" VALUES (1, 1, 'a'), (2, 5, 'b')""")
    table = sa.Table("A.b %s", sa.MetaData(), sa.Column("Key {}", sa.Integer, primary_key=True), schema="app")
    mapped = type("Mapped", (), {})
    orm.registry().map_imperatively(mapped, table)
    for given in ['app."A.b %s"', table, mapped]:
        assert db.attach("d", given, target="select", k=1, replace=True).predict({'x "%': 4}).item() == "b"
    monkeypatch.setenv("PGKNN_DATABASE_URL", url)
    assert "Attached" in command("attach", "e", 'app."A.b %s"', "--target", "select", "-k", 1).message
    assert "classification" in app("""SELECT knn.attach('f', 'app."A.b %s"', target => 'select')""")
    assert app("SELECT knn.predict('e', '[2]')") == app("SELECT knn.predict('f', '[2]', k => 1)") == "a"


def test_searching_does_not_read_an_unused_column(app):
    app("""CREATE TABLE app.t (id int PRIMARY KEY, x float8, y bool, body text);
           INSERT INTO app.t SELECT i, i, i > 5, repeat('a', 5000) FROM generate_series(1, 9) i;
           ALTER TABLE app.t ALTER body SET STORAGE EXTERNAL; UPDATE app.t SET body = body || 'b'""")
    blocks = "SELECT pg_stat_get_xact_blocks_fetched(reltoastrelid) FROM pg_class WHERE relname = 't'"
    with app.connection.transaction():
        before = app(blocks)
        app("SELECT knn.attach('d', 'app.t', target => 'y', features => '{x}')")
        assert app("SELECT knn.predict('d', '[9]')") == "true"
        assert app(blocks) == before
        app("SELECT md5(body) FROM app.t")
        assert app(blocks) > before


def test_pgknn_writes_no_row_and_leaves_nothing_behind(db, app, tickets, dump):
    app("ALTER TABLE app.tickets ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    app("CREATE POLICY everyone ON app.tickets USING (true)")
    before = dump()
    ds = db.attach("d", "app.tickets", target="team_id", features="hours")
    db.attach("other", "app.tickets", features="embedding", partition_by="team_id")
    ds.configure(features=["hours", "mood"], k=3)
    ds.refit()
    for write in [lambda: ds.upsert({"id": 1, "hours": 3}), lambda: ds.delete(1), ds.refresh]:
        with pytest.raises(pgknn.InputError, match=r"attached to app\.tickets"):
            write()
    assert [line for line in dump() if line not in before and "_knn_" not in line] == []
    db.drop("other")
    assert len(db.create("d", {"x": [1.5]}, replace=True)) == 1
    assert len(db.attach("d", "app.tickets", features="hours", replace=True)) == 30
    assert app("SELECT to_regclass('knn_data.d')") is None
    db.drop("d")
    assert dump() == before
    assert app("SELECT count(*) FROM pg_proc WHERE pronamespace = 'knn_data'::regnamespace") == 0


def test_datasets_share_a_table_with_its_owned_dataset(db, app):
    owned = db.create("owned", {"x": [1.0, 2.0], "z": [2.0, 1.0]}, k=1)
    by_x, by_z = (db.attach(name, "knn_data.owned", features=name, k=1) for name in "xz")
    assert [each.neighbors({"x": 9, "z": 9}).ids.item() for each in (by_x, by_z) * 2] == [1, 0, 1, 0]
    owned.upsert({"id": 5, "x": 8.0, "z": 8.0})
    assert [each.neighbors({"x": 9, "z": 9}).ids.item() for each in (owned, by_x, by_z)] == [5, 5, 5]
    db.drop("x")
    owned.delete(5)
    assert by_z.neighbors({"z": 9}).ids.item() == 0
    with pytest.raises(pgknn.InputError, match='attached dataset "z"'):
        db.drop("owned")
    with pytest.raises(pgknn.InputError, match='attached dataset "owned"'):
        db.attach("owned", "knn_data.owned", replace=True)
    assert len(owned) == 2


def test_what_cannot_be_attached_is_named(db, app, ds, dump, sessions, url):
    app("""CREATE TABLE app.keyless (x float8); CREATE VIEW app.view AS TABLE app.tickets;
           CREATE TABLE app.parted (id int PRIMARY KEY, x float8) PARTITION BY RANGE (id);
           CREATE TABLE app.part PARTITION OF app.parted DEFAULT;
           CREATE TABLE app.parent (id int PRIMARY KEY, x float8);
           CREATE TABLE app.child () INHERITS (app.parent);
           CREATE TEMPORARY TABLE scratch (id int PRIMARY KEY, x float8)""")
    sessions(url)(
        "CREATE TABLE app.theirs (id int PRIMARY KEY, x float8); GRANT SELECT ON app.theirs TO PUBLIC"
    )
    before = dump()
    for table, options, message in [
        ("app.keyless", {}, "no primary key"),
        ("app.view", {}, "is a view"),
        ("app.parted", {}, "partitioned"),
        ("app.part", {}, "a partition"),
        ("app.parent", {}, "parent or child"),
        ("app.nothing", {}, "no such table"),
        ("select 1", {}, "no such table"),
        (3, {}, "mapped class"),
        ("app.tickets", {"id": "hours"}, "primary key"),
        ("app.tickets", {"target": "teem_id"}, "team_id"),
        ("app.tickets", {"features": "extra"}, "no distance"),
        ("app.tickets", {"target": "team_id", "class_weight": {7: 2}}, "class_weight"),
    ]:
        with pytest.raises(pgknn.InputError, match=message):
            db.attach("e", table, **options)
    with pytest.raises(pgknn.InputError, match="already exists"):
        db.attach("d", "app.tickets")
    with pytest.raises(pgknn.RightsError, match="does not own"):
        db.attach("e", "app.theirs")
    assert "temporary" in app.error("22023", "SELECT knn.attach('e', 'scratch')")
    sessions(url)(f"REVOKE CREATE ON SCHEMA knn_data FROM {app.role}")
    assert "GRANT CREATE" in app.error("42501", "SELECT knn.attach('e', 'app.tickets')")
    assert (dump(), db.datasets().name.tolist()) == (before, ["d"])


def test_attaching_waits_for_a_writer_without_holding_up_the_others(app, tickets, sessions, url):
    writer, other = sessions(url), sessions(url)
    with writer.connection.transaction() as open_write:
        writer(INSERT)
        with app.blocked_in("SELECT knn.attach('d', 'app.tickets', features => '{hours}')") as attaching:
            other("DELETE FROM app.tickets WHERE id = 1")
            assert not attaching.done()
            open_write.connection.execute("COMMIT; BEGIN")
            attaching.result()
    assert app("SELECT id FROM knn.neighbors('d', '[500]', k => 1)") == "99"


def test_an_empty_table_with_text_needs_its_features_named(db, app):
    app("CREATE TABLE app.new (id int PRIMARY KEY, subject text, e vector(2), team text)")
    with pytest.raises(pgknn.InputError, match=r'no rows that tell whether .* "subject"'):
        db.attach("d", "app.new", target="team")
    assert db.attach("d", "app.new", target="team", exclude=["subject"]).features == ["e"]


def test_a_row_with_no_vector_yet_gets_null_answers_in_sql(app, ds):
    app("INSERT INTO app.tickets (id, mood, hours) VALUES (99, 'calm', 1)")
    answers = """SELECT knn.predict('d', t), (knn.predict_details('d', t)).prediction,
                     knn.outlier_score('d', t) > 1,
                     EXISTS (SELECT FROM knn.neighbors('d', t)), EXISTS (SELECT FROM knn.votes('d', t))
                 FROM app.tickets t WHERE id IN (1, 99) ORDER BY id"""
    assert app.rows(answers) == [("10", "10", False, True, True), (None, None, None, False, False)]
