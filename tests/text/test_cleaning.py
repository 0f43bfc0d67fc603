def test_texts_find_near_duplicates_and_donors(db, messages):
    rows = messages.assign(minutes=[5.0] * 3 + [30.0] * 3 + [1.0] * 3)
    rows.loc[9] = ["I lost my card yesterday!", "card", 5.0]
    ds = db.create("d", rows, target="intent", text="body", k=1)

    nearest = ds.neighbors_of(9, features="body").distances[0, 0]
    assert ds.duplicates(nearest, features="body")[["id", "other_id"]].to_numpy().tolist() == [[0, 9]]
    filled = ds.impute({"body": "my password is lost", "minutes": None})
    assert filled.to_dict("records") == [{"body": "my password is lost", "minutes": 1}]
