"""`radius =>` in `knn.neighbors` and `knn.neighbors_of`."""

import random

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.reference import Reference

FEATURES = {"x": "number", "y": "number", "colour": "category"}


def listed(sql, call, *arguments):
    rows = sql.execute(f"SELECT rank, id::int, distance, data, exact FROM knn.{call}", arguments).fetchall()
    assert [(rank, data["id"], exact) for rank, _, _, data, exact in rows] == [
        (rank, row[1], True) for rank, row in enumerate(rows, 1)
    ]
    return [row[1] for row in rows], pytest.approx([row[2] for row in rows])


def test_a_radius_lists_the_references_rows(db, sql):
    chance = random.Random(0)
    rows = [
        {"id": id, "x": chance.randrange(5), "y": chance.random(), "colour": chance.choice("ab")}
        for id in range(80)
    ]
    db.create("d", rows)
    for radius in (0, 0.6, 1.5, 1.7e308):
        for k in (None, 7):
            own, colours = chance.choice(rows), chance.choice([["a"], ["a", "b"]])
            query = own | chance.choice([{}, {"y": None}])
            given = radius, k, Jsonb({"colour": colours})
            for call, asked, argument in (
                ("neighbors", query, Jsonb(query)),
                ("neighbors_of", own, own["id"]),
            ):
                ranked = Reference(rows, FEATURES).for_query(asked).ranked(asked)
                near = [
                    (row["id"], distance)
                    for distance, row in ranked
                    if distance <= radius and row["colour"] in colours
                    if call == "neighbors" or row["id"] != own["id"]
                ][:k]

                found = listed(sql, f"{call}('d', %s, radius => %s, k => %s, filter => %s)", argument, *given)

                assert found == ([id for id, _ in near], [distance for _, distance in near])


def test_a_radius_is_in_kilometres_for_a_lone_location_and_stays_in_the_partition(db, sql):
    rows = {"lat": [0.0, 0.1, 1.0, 0.0], "lon": [0.0] * 4, "shop": list("aaab")}
    db.create("d", rows, partition_by="shop")
    assert listed(sql, "neighbors_of('d', 0, radius => 12)")[0] == [1]
    assert listed(sql, "neighbors_of('d', 0, radius => 50000)")[0] == [1, 2]


def test_a_radius_finds_more_rows_than_a_stored_plan_would(db, server, sql, in_sql):
    db.create("d", {"x": [float(x) for x in range(2100)]}, scaling="none")
    in_sql.upkeep(server)
    assert in_sql.takes_the_fast_path({"x": 0})
    assert listed(sql, "neighbors('d', '{\"x\": 0}', radius => 300)") == (list(range(301)), list(range(301)))


@pytest.mark.parametrize("radius", ["-1", "NaN", "Infinity"])
def test_a_bad_radius_is_refused(db, sql, radius):
    db.create("d", {"x": [1.0, 2.0]})
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=f"radius is {radius}"):
        sql.execute("SELECT * FROM knn.neighbors_of('d', 0, radius => %s::float8)", [radius])
