"""`knn.create`: the task, id and features that it infers, and what it refuses."""

import pytest

SERIES = "FROM generate_series(0, 199) i"


def columns(description):
    return {each["name"]: (each["type"], each["kind"], each["dims"]) for each in description["columns"]}


def test_a_table_becomes_a_dataset_and_the_answer_says_what_was_inferred(owner):
    owner(
        "CREATE TABLE birds AS SELECT * FROM (VALUES (7, 1.5, 'a', true), (9, 2, 'b', false)) v (id, x, c, y)"
    )
    said = owner("SELECT knn.create('d', 'birds', target => 'y', settings => '{\"k\": 1}')")
    assert said == 'd: classification of "y" by "x", "c", fitted on 2 rows'
    listed = owner.rows("SELECT name, task, target, rows, features, id, owner, source FROM knn.datasets")
    assert listed == [
        ("d", "classification", "y", 2, ["x", "c"], "id", owner.role, "SELECT * FROM public.birds")
    ]
    assert owner('SELECT knn.predict(\'d\', \'{"x": 1.4, "c": "a"}\')') == "true"


@pytest.mark.parametrize(
    ("target", "task"),
    [
        ("(i % 7)::text", "classification"),
        ("i % 2 = 0", "classification"),
        ("i % 2 * 2.5 - 1", "classification"),
        ("i", "classification"),
        ("(i % 5)::float8", "classification"),
        ("i % 3 / 2.0", "regression"),
        ("i % 101 + 1", "regression"),
    ],
)
def test_the_task_follows_from_the_target(owner, target, task):
    assert owner.create(f"SELECT i AS x, {target} AS y {SERIES}", target="y")["task"] == task


def test_the_task_depends_on_rows_past_the_first_thousand(owner):
    source = "SELECT i AS x, CASE i WHEN 3000 THEN 0.5 ELSE i % 3 END AS y FROM generate_series(1, 3000) i"
    assert owner.create(source, target="y")["task"] == "regression"


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (f"SELECT i x, i % 100 + 1 y {SERIES}", {"target": "y"}, "task="),
        ("SELECT 1 x, 'a' y", {"target": "y", "task": "regression"}, "cannot be averaged"),
        ("SELECT 1 x", {"task": "regression"}, "takes a target"),
        ("SELECT 1 x, 'a' y", {"target": "y", "task": "clasification"}, 'mean "classification"'),
        ("SELECT 1 x, 'a' species", {"target": "specis"}, 'Did you mean "species"?'),
        ("SELECT 1 mass", {"features": ["Mass"]}, 'Did you mean "mass"?'),
        ("SELECT 1 mass", {"exclude": ["zzz"]}, 'Choose from: "id", "mass"'),
        ("SELECT 1 x", {"settings": {"wieghts": "distance"}}, 'Did you mean "weights"?'),
        ("SELECT 1 x, 'a' y", {"target": "y", "features": ["y"]}, "is the target"),
        ("SELECT 1 x, 'a' y", {"target": "y", "id": "y"}, "both the id and the target"),
        ("SELECT 1 x, 2 z", {"features": ["x"], "exclude": ["x"]}, "both features and exclude"),
        ("SELECT 1 x, '{}'::jsonb j", {"features": ["j"]}, "no distance"),
        ("SELECT 1 x, 4 k UNION ALL SELECT 2, 4", {"id": "k"}, "the value 4 more than once"),
        ("SELECT 1 x, NULL::int k", {"id": "k"}, "is null in some rows"),
        ("SELECT 1 x, 1.5 k", {"id": "k"}, "integers or text"),
        ("SELECT 1 x, 2 x", {}, "more than once"),
        ("SELECT 1 x; SELECT 2", {}, "cannot be read"),
        ("SELECT * FROM nowhere", {}, '"nowhere" does not exist'),
        (f"SELECT 'text ' || i t, i % 2 y {SERIES}", {"target": "y"}, "needs embedding first"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(owner, source, options, words):
    assert words in owner.create_error(source, **options)
    assert owner("SELECT count(*) FROM pg_class WHERE relnamespace = 'knn_data'::regnamespace") == 0


def test_nearly_unique_text_is_stored_but_not_used_unless_asked_for(owner):
    source = "SELECT i AS x, 'name ' || i AS who, (i % 20)::text AS town FROM generate_series(1, {}) i"
    made = owner.create(source.format(50))
    assert made["features"] == ["x", "town"]
    assert (
        '"who". Name a column in text= (--text) to compare it by meaning, or in features' in made["notes"][0]
    )
    assert "who" in owner.create(source.format(4), name="few")["features"]
    assert "who" in owner.create(source.format(50), name="told", categorical=["who"])["features"]
    asked = owner("SELECT * FROM knn._configure('d', %s)", {"features": ["who"]})
    assert (asked["features"], asked["notes"]) == (["who"], [])


@pytest.mark.parametrize(
    ("source", "id", "generated"),
    [
        ("SELECT 5 AS x", "id", True),
        ('SELECT 5 AS x, 3 AS "ID"', "ID", False),
        ("SELECT 5 AS x, 3::numeric AS id", "id", False),
        ("SELECT 5 AS x, gen_random_uuid() AS id", "id", False),
        ("SELECT 5 AS x, 3 AS id UNION ALL SELECT 6, 3", "row_id", True),
    ],
)
def test_the_id_is_a_unique_column_called_id_or_else_generated(owner, source, id, generated):
    made = owner.create(source)
    assert (made["id"], made["generated_id"]) == (id, generated)


def test_ordinary_types_are_kept_measured_and_writable(owner):
    owner(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN size AS numeric(5, 2) CHECK (VALUE > 0);"
        "CREATE DOMAIN width AS size"
    )
    made = owner.create(
        "SELECT gen_random_uuid() id, i::smallint s, i::real r, i::numeric(9, 3) n, i::width w,"
        " 'glad'::mood m,"
        " 'ab'::varchar(3) vc, 'ab'::char(2) ch, date '2020-01-01' + i d, now() tz, now()::timestamp ts,"
        " ARRAY[i, 0.1]::float8[] a, '[1,2,3]'::halfvec(3) h, '[1,2]'::vector v, B'1010' b, '{}'::jsonb j,"
        " ARRAY[i, 7] tags FROM generate_series(1, 3) i"
    )
    number, category = ("float", "number", 0), ("text", "category", 0)
    assert columns(made) == {
        **dict.fromkeys(["id", "m", "vc", "ch"], category),
        **dict.fromkeys("rnw", number),
        **dict.fromkeys(["j", "tags"], ("text", "other", 0)),
        **{name: ("vector", "vector", dims) for name, dims in {"a": 2, "h": 3, "v": 2, "b": 4}.items()},
        "s": ("integer", "number", 0),
        "d": ("date", "date", 0),
        "tz": ("timestamptz", "date", 0),
        "ts": ("timestamp", "date", 0),
    }
    kept = {each["name"]: each["sql_type"] for each in made["columns"]}
    assert [kept[name] for name in ("n", "w", "vc")] == [
        "numeric(9,3)",
        "public.width",
        "character varying(3)",
    ]
    owner("UPDATE knn_data.d SET w = 8, m = 'sad'")
    assert owner.fit()["statistics"]["w"]["mean"] == 8
    assert owner("SELECT min(n.distance) FROM knn_data.d one, knn.neighbors('d', to_jsonb(one)) n") == 0


@pytest.mark.parametrize(
    ("array", "words"),
    [
        ("array_fill(1::float8, ARRAY[i])", "from 1 to 3 values"),
        ("ARRAY[1700000000 + i, 1]::float8[]", "would damage"),
        ("ARRAY[1000 + i * 1e-5]::float8[]", "would damage"),
        ("ARRAY[i, 'NaN']::float8[]", "NaN"),
        ("ARRAY[i, NULL]::float8[]", "null"),
    ],
)
def test_arrays_that_make_no_vector_are_set_aside_or_refused(owner, array, words):
    source = f"SELECT i AS x, {array} AS v FROM generate_series(1, 3) i"
    assert words in owner.create_error(source, features=["v"])
    made = owner.create(source)
    assert made["features"] == ["x"]
    assert words in made["notes"][0]


def test_nan_in_a_source_is_missing_but_infinity_is_refused(owner):
    made = owner.create("SELECT unnest('{1,NaN,3}'::float8[]) x")
    assert made["fit"]["statistics"]["x"]["mean"] == 2
    message = owner.create_error("SELECT unnest('{1,inf}'::float8[]) x", name="e", state="23514")
    assert 'Column "x" of dataset "e" cannot hold Infinity, as the row with id 1 does' in message


def test_a_dataset_may_start_empty(owner):
    made = owner.create("SELECT 1.5 AS x, 2.5 AS y, '[1]'::vector(1) AS v WHERE false", target="y")
    assert (made["task"], made["fit"]["rows"], made["fit"]["statistics"]["v"]["std"]) == (
        "regression",
        0,
        [None],
    )
    assert owner("INSERT INTO knn_data.d (x, y, v) VALUES (4, 8, '[2]') RETURNING id") == 0
    assert owner("SELECT knn.predict_value('d', '{\"x\": 1, \"v\": [0]}')") == 8


@pytest.mark.parametrize("name", ['a "b" 100% %s', "it's $$ \\ ü猫", "ü" * 31, "Select"])
def test_awkward_names_stay_names(owner, name):
    quoted = '"' + name.replace('"', '""') + '"'
    source = f"SELECT i * 1.5 AS {quoted}, i AS xmin, 'a' AS xmin_, i AS r, i % 2 AS new"
    made = owner.create(f"{source} {SERIES}", name=name, target="new")
    assert made["features"] == [name, "xmin", "xmin_", "r"]
    owner(f"UPDATE knn_data.{quoted} SET {quoted} = 2")
    assert owner.describe(name)["fit"]["statistics"][name]["max"] == 2
    owner("SELECT knn.configure(%s, exclude => '{r}')", name)
    owner("SELECT knn.refresh(%s, discard => true)", name)
    owner(f"GRANT SELECT ON knn_data.{quoted} TO PUBLIC")
    owner.create(f"SELECT 'x' AS {quoted}", name=name, id=None, replace=True)
    owner("SELECT knn.drop(%s)", name)
    assert owner("SELECT count(*) FROM pg_proc WHERE pronamespace = 'knn_data'::regnamespace") == 0


def test_long_column_names_that_start_alike_are_stored_apart(owner):
    names = ["ü" * 40 + "a", "ü" * 40 + "b", "ctid", "", "_knn_rows"]
    given = [{"name": name, "type": "float"} for name in names] + [{"name": "id", "type": "integer"}]
    made = owner.create_from_row(given, "1, 2, 3, 4, 5, 0", {})
    assert [made["fit"]["statistics"][name]["mean"] for name in names] == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_thousand_columns_are_taken_and_more_refused(owner):
    wide = ", ".join(f"{number}::float8 AS c{number}" for number in range(1000))
    assert "1,000" in owner.create_error(f"SELECT {wide}, 1 AS more", state="54000")
    owner.create(f"SELECT {wide}")
    owner("UPDATE knn_data.d SET c999 = 5")
    assert owner.fit()["statistics"]["c999"]["max"] == 5


def test_a_name_must_be_free_and_usable(owner):
    owner.create_line(3)
    assert "replace" in owner.create_error("SELECT 1 x", state="42710")
    assert "63" in owner.create_error("SELECT 1 x", name="ü" * 32, state="54000")
    assert "_knn_" in owner.create_error("SELECT 1 x", name="_knn_x")
    assert "no such table" in owner.error("22023", "SELECT knn.create('e', 'no such')")
    owner.create("SELECT 1 x", name="penguins")
    assert 'Did you mean "penguins"?' in owner.error("P0002", "SELECT knn.drop('pengiuns')")


def test_a_temporary_table_is_a_source_too(owner):
    owner("CREATE TEMP TABLE scratch AS SELECT 1 AS x; SELECT knn.create('d', 'scratch')")
    owner("INSERT INTO scratch VALUES (2); SELECT knn.refresh('d')")
    assert owner.rows("TABLE knn_data.d") == [(0, 1), (1, 2)]


def test_a_clients_summary_stands_in_for_scans_of_the_rows(owner):
    given = [{"name": name, "type": "integer"} for name in ("x", "y", "id")]
    summary = {"rows": 7, "labeled": 5, "targets": [0.5, 1, 2], "is_checked": True}
    made = owner.create_from_row(given, "1, 0, 0", {"target": "y"}, **summary)
    assert (made["task"], made["fit"]["rows"]) == ("regression", 5)
    assert made["options"] == {"target": "y", "time": "auto"}


@pytest.mark.parametrize("role", [{"target": "code", "task": "classification"}, {"categorical": ["code"]}])
def test_numeric_codes_that_a_float_cannot_tell_apart_are_refused(owner, role):
    source = "SELECT i * 0.5 AS x, 12345678901234567 + i % 2::numeric AS code FROM generate_series(1, 6) i"
    assert "12345678901234567 and 12345678901234568" in owner.create_error(source, **role)
