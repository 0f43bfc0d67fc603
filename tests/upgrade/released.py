"""Fills a database. It runs on a released pgknn, so it uses only what that release documents."""

import sys

import psycopg

import pgknn
from tests.plants import plants

url, owner, reader = sys.argv[1:]
sql = psycopg.connect(url, autocommit=True)
db = pgknn.connect(url)

ds = db.create("plants", plants(300), target="kind", k=7, algorithm="hnsw")
ds.configure(feature_weights="learned")
ds.tune(k=[1, 7, 15], weights="distance").run().apply()
ds.audit().run()
ds.upsert(plants(20, seed=1).assign(id=range(300, 320)))
ds.create_index().run()
ds.tune(k=[3, 5])
halfway = ds.tune(k=[9, 11]).id
for number, lease in sql.execute("SELECT part, lease FROM knn._take_part(NULL, %s)", [halfway]).fetchall():
    sql.execute("SELECT knn._begin_part(%s, %s, %s, 1)", [halfway, number, lease])

db.create("leaves", plants(200)[["id", "leaf"]], metric="cosine", algorithm="hnsw").create_index().run()
db.create("waiting", [], target="kind")

sql.execute(
    f"""
    CREATE TYPE size AS ENUM ('small', 'large');
    CREATE TABLE sales AS
    SELECT i AS id, (i % 7)::real / 10 AS share, (ARRAY['small', 'large'])[1 + i % 2]::size AS size,
           timestamptz '2024-03-01 00:00Z' + i * interval '5 h' AS at, (i * i % 31)::numeric(5, 1) AS price,
           ARRAY['a', 'b' || i % 3] AS tags
    FROM generate_series(1, 60) i;
    GRANT SELECT ON sales TO {owner};
    GRANT CREATE ON SCHEMA knn_data TO {owner};
    SET ROLE {owner};
    SELECT knn.create(name, 'sales', target => 'price', task => 'regression')
    FROM unnest('{{prices,edited}}'::text[]) name;
    GRANT SELECT ON knn_data.prices TO {reader};
    RESET ROLE;
    UPDATE sales SET price = 3 WHERE id = 1;
    SELECT knn.refresh('prices');
    UPDATE knn_data.edited SET price = 99 WHERE id = 2;
    CREATE VIEW priced AS SELECT id, knn.predict('prices', to_jsonb(sales)) AS price FROM sales;
    GRANT SELECT ON priced TO {reader};
    CREATE FUNCTION nightly() RETURNS text RETURN knn.refresh('prices');
    """
)
