"""Stored indexes depend on the functions that compute their keys, which therefore carry a version."""

import hashlib
import re

from pgknn_migrations.files import FUNCTIONS


def test_an_index_with_keys_of_another_version_is_stale(db, server, sql, in_sql):
    db.create("d", [{"x": x / 2, "z": x % 7} for x in range(30)], algorithm="hnsw")
    in_sql.index(server)
    sql.execute("UPDATE knn._indexes SET key_version = 0")
    assert "upgrade" in in_sql.status()["reason"]
    assert in_sql.neighbors([0, 0])[0]["exact"]


def test_the_key_functions_change_only_with_their_version():
    """If this fails and they return something new, raise knn._key_version. Then give the new hash."""
    text = (FUNCTIONS / "4_search/62_index_keys.sql").read_text()
    functions = text[text.index("knn._key_numbers") : text.index("-- Makes the function of a key")]
    digest = hashlib.sha256(" ".join(re.sub("--.*", "", functions).split()).encode()).hexdigest()[:12]
    assert (re.findall(r"_key_version\(\).*\nRETURN (\d+)", text), digest) == (["1"], "2f826dd258b9")
