"""Python reads a file and SQL a query, and they choose the same id and refuse the same vectors."""

import random

import numpy as np
import psycopg
import pytest
from psycopg import sql as composed

from pgknn.tables import float32_damages, read_training

VALUES = [
    [1, 2, 3],
    [4, 4, 5],
    [1, None, 3],
    [1.0, 2.0, 7.0],
    [1.5, 2.5, 3.5],
    [*"abc"],
    [*"aab"],
    [True, False, True],
]
NAMES = ["id", "ID", "_id", "Id ", "row_id", "Row Id", "key"]


@pytest.fixture
def connection(module_db):
    with psycopg.connect(module_db.url, autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_the_id_is_the_same(connection, seed):
    draw = random.Random(seed)
    columns = {name: draw.choice(VALUES) for name in draw.sample(NAMES, draw.randint(1, 3))}
    columns["x"] = [0.5, 0.25, 8.5]
    read = read_training(columns, name="d")
    selected = composed.SQL(", ").join(
        composed.SQL("unnest(ARRAY[{}]) AS {}").format(
            composed.SQL(", ").join(map(composed.Literal, values)), composed.Identifier(name)
        )
        for name, values in columns.items()
    )
    with connection.transaction(force_rollback=True):
        create = "SELECT knn._create_from_query('d', %s, '{}')"
        ((made,),) = connection.execute(create, [f"SELECT {selected.as_string()}"])
    assert (made["id"], made["generated_id"]) == (read.id, read.generated_id)


@pytest.mark.parametrize("rows", [1, 2, 19, 20, 300])
def test_float32_damage_is_the_same(connection, rows):
    rng, outcomes = np.random.default_rng(rows), set()
    for dims in rng.integers(1, 4, 40):
        offsets, spreads = 10.0 ** rng.integers(-3, 10, dims), 10.0 ** rng.integers(-6, 4, dims)
        matrix = offsets + spreads * rng.normal(size=(rows, dims))
        source = (
            "(VALUES " + ", ".join(f"('{{{str(row)[1:-1]}}}'::float8[])" for row in matrix.tolist()) + ")"
        )
        ((damaged,),) = connection.execute("SELECT knn._float32_damages('column1', %s)", [source])
        assert damaged == float32_damages(matrix), matrix
        outcomes.add(damaged)
    assert outcomes == {False, True}
