"""The release's trigger functions are replaced where the upgrading role may, and otherwise go on working."""

import subprocess
import sys
import uuid
from contextlib import closing

import pytest
from psycopg.conninfo import make_conninfo

from pgknn.store.migrate import migrate
from pgknn.store.server import Server

INSTALL = "import pgknn, sys; pgknn.connect(sys.argv[1]).create('own', [{'x': 1.5}, {'x': 2.5}])"
FUNCTIONS = """
    SELECT name, proowner::regrole::text, prosrc LIKE '%knn._planned_fit%' FROM pg_proc, knn._datasets
    WHERE starts_with(proname, '_knn_') AND proname LIKE '%' || replace(uuid::text, '-', '') ORDER BY name
"""


@pytest.mark.slow
def test_a_schema_owner_who_is_no_superuser_renews_only_its_own(bare_url, sessions, released_environment):
    keeper, other = (f"role_{uuid.uuid4().hex[:8]}" for _ in range(2))
    admin = sessions(bare_url)
    admin(f"""CREATE EXTENSION vector; CREATE ROLE {keeper}; CREATE ROLE {other};
              ALTER DATABASE {admin.connection.info.dbname} OWNER TO {keeper}""")
    as_keeper = make_conninfo(bare_url, options=f"-c role={keeper}")
    subprocess.run([sys.executable, "-c", INSTALL, as_keeper], env=released_environment, check=True)
    admin(f"GRANT CREATE ON SCHEMA knn_data TO {other}")
    owner = sessions(bare_url, other)
    owner("SELECT knn.create('d', 'SELECT 0.5::float8 AS x'); INSERT INTO knn_data.d (x) VALUES (1)")

    with closing(Server(as_keeper)) as server:
        assert migrate(server)
    assert admin.rows(FUNCTIONS) == [("d", other, False), ("own", keeper, True)]

    for id in (7, 20):
        before = owner.changes()
        owner("INSERT INTO knn_data.d (id, x) VALUES (%s, %s)", id, id)
        assert (owner.changes(before)["ids"], owner.fit()["statistics"]["x"]["max"]) == ([str(id)], id)
        assert owner("INSERT INTO knn_data.d (x) VALUES (1) RETURNING id") == id + 1
        owner.error("23514", "UPDATE knn_data.d SET x = 'NaN'")
        owner("SELECT knn.refit('d')")
        assert admin.rows(FUNCTIONS)[0] == ("d", other, True)
