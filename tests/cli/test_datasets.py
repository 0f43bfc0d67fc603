from pathlib import Path


def test_create_says_what_it_inferred_on_standard_error(towels):
    assert towels.out == ""
    assert "4 rows, classification of quality by 2 features: acid, strength" in towels.err


def test_a_taken_name_fails_and_names_the_option(cli, towels):
    ran = cli("create", "towels", "-", stdin="x\n1\n", status=1)
    assert "--replace" in ran.err
    assert len(cli("export", "towels").rows) == 4
    cli("create", "towels", "-", "--replace", stdin="x\n1\n")
    assert len(cli("export", "towels").rows) == 1


def test_a_file_without_a_header_has_numbered_columns(cli):
    cli("create", "bare", "-", "--no-header", "--target", 3, "-k", 1, stdin="0,0,a\n9,9,b\n")
    assert cli("predict", "bare", "-", "--no-header", stdin="8,8\n1,0\n").out == "prediction\nb\na\n"


def test_a_query_is_copied_and_refreshed(cli, sql):
    sql.execute("CREATE TABLE public.shop AS SELECT x, x > 2 AS big FROM generate_series(1, 4) x")
    cli("create", "shop", "--query", "select * from public.shop", "--target", "big")
    sql.execute("INSERT INTO public.shop VALUES (5, true)")
    assert "5 rows" in cli("refresh", "shop").err


def test_configure_changes_and_resets_settings(cli, db, towels):
    cli("configure", "towels", "--class-weight", "Bad=5", "--feature-weights", '{"acid": 2}', "--reset", "k")
    now = cli("configure", "towels", "--json").json
    assert (now["k"], now["class_weight"], now["feature_weights"]) == (5, {"Bad": 5}, {"acid": 2})
    cli("configure", "towels", "--features", "acid,maker")
    assert db["towels"].describe().features == ["acid", "maker"]


def test_rows_are_upserted_read_and_deleted(cli, towels):
    assert cli("upsert", "towels", "-", "--json", stdin="id,quality\n2,Good\n").json == [2]
    assert cli("get", "towels", 4, 2, "--json").json == [
        {"id": 4, "acid": 1, "strength": 4, "quality": "Good", "maker": None},
        {"id": 2, "acid": 7, "strength": 4, "quality": "Good", "maker": "y"},
    ]
    assert "1 row " in cli("delete", "towels", "--where", '{"maker": null}').err
    assert "1 row " in cli("delete", "towels", 1).err
    assert "no row with id 1" in cli("get", "towels", 1, status=1).err
    cli("export", "towels", "left.csv", "--where", "acid>3")
    assert Path("left.csv").read_text() == "id,acid,strength,quality,maker\n2,7,4,Good,y\n"


def test_datasets_are_listed_described_and_dropped(cli, towels):
    assert [row["name"] for row in cli("datasets").rows] == ["towels"]
    assert cli("describe", "towels", "--json").json["classes"] == {"Bad": 2, "Good": 2}
    assert "towels: 4 rows" in cli("describe", "towels").out
    cli("drop", "towels")
    assert cli("datasets", "--json").json == []
    assert "towels" in cli("describe", "towels", status=1).err
