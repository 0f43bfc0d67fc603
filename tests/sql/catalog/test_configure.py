"""`knn.configure`: settings and features are checked, stored and reset."""

import pytest

from pgknn.features.settings import CHOICES, DEFAULTS

MIXED = (
    "SELECT i AS a, i * 2.0 AS b, ARRAY[i, 1]::float8[] AS v, (i % 2)::text AS y FROM generate_series(1, 9) i"
)


def test_defaults_and_choices_are_pythons(owner):
    assert owner.create_line(3)["settings"] == DEFAULTS
    for name, choices in CHOICES.items():
        assert owner("SELECT knn._setting_choices(%s)", name) == list(choices)


def test_settings_come_as_json_or_named_arguments_and_null_resets_one(owner):
    first = owner.create_line(9)["revision"]
    settings = owner(
        "SELECT knn.configure('d', '{\"p\": 3}', k => 3, "
        "class_weight => 'balanced', memory_limit => '1.5 MB')"
    )
    assert settings == DEFAULTS | {"p": 3, "k": 3, "class_weight": "balanced", "memory_limit": 1_500_000}
    settings = owner("SELECT knn.configure('d', '{\"k\": null}', class_weight => '{\"1\": 4}'::jsonb)")
    assert (settings["k"], settings["class_weight"]) == (None, {"1": 4})
    last = owner.describe()["revision"]
    assert last > first
    assert owner("SELECT * FROM knn._configure('d', %s)", {"p": 3})["revision"] == last


@pytest.mark.parametrize(
    ("changes", "state", "words"),
    [
        ({"k": 0}, "22023", "whole number"),
        ({"k": 2.5}, "22023", "2.5"),
        ({"k": "3"}, "22023", "whole number"),
        ({"k": 100_001}, "54000", "100,000"),
        ({"p": 0.5}, "22023", "from 1"),
        ({"metric": "manhatan"}, "22023", 'Did you mean "manhattan"?'),
        ({"scaling": ["none"]}, "22023", "Unknown scaling"),
        ({"metrc": "cosine"}, "22023", 'Did you mean "metric"?'),
        ({"class_weight": {"1": 0}}, "22023", 'class "1"'),
        ({"class_weight": "even"}, "22023", "balanced"),
        ({"feature_weights": {"y": 1}}, "22023", 'Unknown feature "y"'),
        ({"feature_weights": {"a": -1}}, "22023", 'feature "a"'),
        ({"feature_weights": {"v": [1, 2, 3]}}, "22023", "a list of 2"),
        ({"feature_weights": {"v": [1, None]}}, "22023", 'feature "v"'),
        ({"feature_weights": "learned"}, "0A000", "knn.tune"),
        ({"memory_limit": "lots"}, "22023", "500 MB"),
        ({"features": []}, "22023", "no features"),
        ({"features": ["id"]}, "22023", "is the id"),
    ],
)
def test_a_bad_change_is_named_and_changes_nothing(owner, changes, state, words):
    before = owner.create(MIXED, target="y")
    assert words in owner.error(state, "SELECT * FROM knn._configure('d', %s)", {"ties": "first"} | changes)
    assert owner.describe() == before


def test_features_and_exclusions_change_and_take_their_weights_along(owner):
    owner.create(MIXED, target="y", settings={"feature_weights": {"a": 2, "b": 3}})
    changed = owner("SELECT * FROM knn._configure('d', %s)", {"exclude": ["b"]})
    assert (changed["features"], changed["settings"]["feature_weights"]) == (["a", "v"], {"a": 2})
    changed = owner("SELECT * FROM knn._configure('d', %s)", {"features": ["b", "a"]})
    assert (changed["features"], changed["fit"]["statistics"]["b"]["mean"]) == (["a", "b"], 10)
    assert owner("SELECT * FROM knn._configure('d', %s)", {"features": None})["features"] == ["a", "b", "v"]


def test_a_vector_has_the_statistics_that_its_scaling_needs(owner):
    assert owner.create(MIXED, features=["v"])["fit"]["statistics"] == {}
    for_one_call = owner("SELECT knn._with_settings(knn._describe('d'), %s)", {"scaling": "minmax"})
    assert for_one_call["fit"]["statistics"]["v"]["max"] == [9, 1]
    assert owner.fit()["statistics"] == {}
    owner("SELECT knn.configure('d', scaling => 'robust')")
    assert owner.fit()["statistics"]["v"]["iqr"] == [4, 0]


def test_a_column_with_unusable_values_cannot_become_a_feature(owner):
    owner.create(MIXED, target="y", exclude=["b"])
    owner("UPDATE knn_data.d SET b = 'NaN' WHERE id = 4")
    assert "id 4" in owner.error("23514", "SELECT knn.configure('d', features => '{b}')")


def test_a_writer_that_began_before_a_feature_was_added_cannot_spoil_it(owner, connect):
    owner.create(MIXED, target="y", exclude=["b"])
    writer = connect()
    writer("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    owner("SELECT knn.configure('d', features => '{b}')")
    writer.error("40001", "UPDATE knn_data.d SET b = 'NaN'")


def test_a_refit_under_the_old_scaling_does_not_replace_the_new_one(owner, connect):
    owner.create(MIXED, features=["v"])
    writer = connect()
    writer("BEGIN; UPDATE knn_data.d SET v = '[50,1]' WHERE id = 0")
    owner("SELECT knn.configure('d', scaling => 'minmax')")
    writer("COMMIT")
    assert owner.fit()["statistics"]["v"]["max"] == [50, 1]


def test_integers_widen_and_empty_columns_take_any_type(owner):
    owner.create("SELECT 1 AS a, NULL::bigint AS b, 9007199254740993 AS big")
    owner("SELECT knn._retype('d', 'a', 'float', 0), knn._retype('d', 'b', 'date', 0)")
    owner("INSERT INTO knn_data.d (a, b) VALUES (2.5, '1970-01-03')")
    statistics = owner.fit()["statistics"]
    assert (statistics["a"]["max"], statistics["b"]["max"]) == (2.5, 2)
    assert "losing values" in owner.error("22023", "SELECT knn._retype('d', 'a', 'text', 0)")
    assert "9007199254740993" in owner.error("22023", "SELECT knn._retype('d', 'big', 'float', 0)")


def test_class_weights_follow_an_enums_renamed_values(owner):
    def weights():
        listed = owner("SELECT settings FROM knn.datasets")["class_weight"]
        assert listed == owner.describe()["settings"]["class_weight"]
        return listed

    owner("CREATE TYPE grade AS ENUM ('low', 'high')")
    source = "SELECT x, y FROM unnest(enum_range(NULL::grade)) WITH ORDINALITY v (y, x)"
    owner.create(source, target="y", settings={"class_weight": {"low": 3}})
    owner("ALTER TYPE grade ADD VALUE 'none' BEFORE 'low'")
    assert weights() == {"low": 3}
    owner("ALTER TYPE grade RENAME VALUE 'low' TO 'poor'; ALTER TYPE grade RENAME VALUE 'high' TO 'low'")
    assert owner.rows("SELECT * FROM knn.votes('d', '[2]')") == [("poor", 0.75), ("low", 0.25)]
    for change in ("SELECT 1", "SELECT knn.configure('d', k => 1)", "SELECT knn.refresh('d')"):
        owner(change)
        assert weights() == {"poor": 3}
