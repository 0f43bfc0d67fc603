def test_impute_prints_every_column_with_the_gaps_filled(cli, towels):
    given = "note,Strength,acid,seen\n007,7,,2024-01-02\n,,1,\n"
    ran = cli("impute", "towels", "-", "-k", 1, stdin=given)
    assert ran.out == "note,Strength,acid,seen\n007,7,7,2024-01-02\n,4,1,\n"
    ran = cli("impute", "towels", "-", "--where", "maker=y", "--json", stdin="acid,strength\n,7\n")
    assert ran.json == [{"acid": 7, "strength": 7}]


def test_duplicates_prints_the_pairs(cli, towels):
    assert cli("duplicates", "towels").out == "id,other_id,distance,group\n"
    assert cli("duplicates", "towels", "--radius", 2, "--json").json == [
        {"id": 3, "other_id": 4, "distance": 2, "group": 0}
    ]
    rows = cli("duplicates", "towels", "--features", "strength", "--where", "acid>1").rows
    assert [(row["id"], row["other_id"]) for row in rows] == [("2", "3")]
