"""An upsert by a role without the TEMPORARY privilege, whose rows go as parameters."""

import uuid
from datetime import UTC, date, datetime

import pandas as pd
import pytest

import pgknn


@pytest.fixture
def restricted(url, sql):
    role = f"writer_{uuid.uuid4().hex[:8]}"
    sql.execute(f"CREATE ROLE {role} IN ROLE pg_read_all_data, pg_write_all_data")
    sql.execute(f"REVOKE TEMPORARY ON DATABASE {sql.info.dbname} FROM PUBLIC")
    with pgknn.connect(f"{url}&options=-c%20role%3D{role}") as db:
        yield db


def row(number, id):
    full = {
        "count": number,
        "100% $1": number / 3,
        "word": ["é", 'a,"b"', "{}"][number % 3],
        "flag": number % 2 == 0,
        "day": date(1990 + number, 1, 2),
        "at": datetime(2020, 1, 1, number, tzinfo=UTC),
        "tags": ["x", str(number)],
        "leaf": [number, 0.5],
    }
    gap = list(full)[number % 7]
    return {**({"id": id(number)} if id else {}), **full, gap: None}


@pytest.mark.parametrize(
    ("id", "most_bytes"), [(int, 1 << 20), (int, 300), ("k{}".format, 1 << 20), (None, 300)]
)
def test_it_stores_what_a_temporary_table_does(db, restricted, monkeypatch, id, most_bytes):
    monkeypatch.setattr("pgknn.store.incoming.MOST_PARAMETER_BYTES", most_bytes)
    stored = []
    for name, writer in (("usual", db), ("other", restricted)):
        db.create(name, [row(number, id) for number in range(10)], features=["count", "leaf"])
        changed = [row(number, id) | {"count": -number} for number in range(5, 20)]
        ids = writer[name].upsert(changed, blanks="erase")
        stored.append(db[name].get(ids))
    assert stored[0]["count"].tolist() == list(range(-5, -20, -1))
    pd.testing.assert_frame_equal(*stored)
